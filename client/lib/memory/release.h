/* SPDX-License-Identifier: MIT */

/* Ending references. This does not wait for work on the card, nor ask a buffer's set. */
#pragma once

#include "client/lib/memory/buffer.h"
#include "client/lib/request/notice.h"

/* Releases on their way into one notice. It starts with only @n_buffers set, to 0. */
struct release_batch {
        shmc *c;
        uint64_t epoch;
        size_t n_buffers, n_records;
        union {
                struct msg_release releases[RECORDS_PER_NOTICE];
                struct msg_inherited holds[RECORDS_PER_NOTICE]; /* if @c is inherited */
        };
};

/* Frees @b. Unless it @is_reference, the daemon hears only of its mapping: its call is about to be
 * undone, or a version holds it. */
void release_add(struct release_batch *batch, shmc_buffer *b, bool is_reference);
void release_flush(struct release_batch *batch);

/* Batches of one, that is a reference and that is none. Both accept NULL. */
void buffer_release(shmc_buffer *b);
void buffer_abandon(shmc_buffer *b);
