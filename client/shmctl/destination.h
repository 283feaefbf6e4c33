/* SPDX-License-Identifier: MIT */

/* Where a verb writes data. A regular file is replaced only once all of the new one is on disk;
 * streams and devices are written in place. */

#pragma once

#include "base/error.h"
#include "client/shmclient.h"

struct destination {
        int fd; /* starts as -1 */
        const char *name;
        bool is_stdout;
        char *temporary, *target; /* when replacing a file */
};

/* NULL and "-" are standard output. */
int destination_open(struct destination *destination, const char *path, struct error *error);
/* Writes these bytes, and commits. */
int destination_write(struct destination *destination, const void *data, size_t size,
                      struct error *error);
/* Writes a range of a buffer, and commits. */
int destination_fill(struct destination *destination, shmc_buffer *buffer, uint64_t offset,
                     uint64_t size, struct error *error);
/* Without a commit, a file stays as it was. */
void destination_done(struct destination *destination);
