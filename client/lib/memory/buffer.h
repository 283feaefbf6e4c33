/* SPDX-License-Identifier: MIT */

/* One reference to a buffer. */
#pragma once

#include "client/lib/memory/mapping.h"
#include "client/lib/process/region.h"

struct shmc_buffer {
        struct region region; /* listed if it is mapped */
        shmc *c;
        uint64_t epoch;
        struct mapping *mapping; /* NULL with SHMC_NO_MAP */
        uint64_t offset;

        /* While work.c defers its release, or the close of its set */
        struct list deferred_link;
        void (*finish)(shmc_buffer *b);

        /* For the set layer, under the set's lock */
        shmc_set *set; /* NULL unless it is a set's */
        struct list set_link;
        bool has_entries;
        uint32_t position; /* among the buffers that have */

        char strings[]; /* its device, heap and label */
};

/* -EINVAL for NULL, -ECHILD in a forked child, -ESTALE if it is vacant. */
int buffer_check(const shmc_buffer *b, struct error *error);
/* -ESTALE if the daemon's session that held it is over. */
int buffer_check_epoch(const shmc_buffer *b, struct error *error);
int buffer_check_mapped(const shmc_buffer *b, struct error *error);
int buffer_check_range(const shmc_buffer *b, uint64_t offset, uint64_t size, struct error *error);
/* As shmc_buffer_local_device(). */
int buffer_find_local_device(const shmc_buffer *b, struct error *error);
/* For a set's buffer: gives up the memory but not the addresses. */
void buffer_suspend(shmc_buffer *b);

static inline struct msg_reference buffer_reference(const shmc_buffer *b) {
        return (struct msg_reference){ b->region.id, !(b->region.flags & PROTO_READ_ONLY) };
}
