/* SPDX-License-Identifier: MIT */

/* Making and touching a host segment's pages, for both halves. Whoever makes a page pays for it. */

#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include "hal/hal.h"

#ifndef MADV_POPULATE_READ /* Linux 5.14 */
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

static inline uint64_t huge_page_size(void) {
        return page_size() / sizeof(void *) * page_size();
}

/* Makes the whole huge pages between two offsets of a writable mapping at @address. It may fail. */
void pages_make_huge(uint8_t *address, uint64_t start, uint64_t end);
/* Makes those that the range of a segment's file lacks, and leaves the contents alone. */
int pages_make(int fd, uint64_t offset, uint64_t size, struct error *error);
/* @address is where the transfer's range is mapped. */
void pages_transfer(void *address, const struct hal_transfer *transfer);

/* How many bytes of a segment's file have no page. */
static inline uint64_t pages_missing_in(const struct stat *status) {
        return (uint64_t)status->st_size -
               min_u64((uint64_t)status->st_size, (uint64_t)status->st_blocks * S_BLKSIZE);
}

/* 0 if that cannot be told. */
static inline uint64_t pages_missing(int fd) {
        struct stat status;

        return fstat(fd, &status) < 0 ? 0 : pages_missing_in(&status);
}
