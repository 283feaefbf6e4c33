/* SPDX-License-Identifier: MIT */

/* The daemon's reply to the open or resume of a set. */
#pragma once

#include "client/lib/memory/buffer.h"

struct version_reply {
        struct call call;
        struct msg_version version;
        struct msg_buffer *buffers;
        size_t n_buffers;
        shmc_buffer *table;  /* mapped; NULL for a draft */
        struct wire entries; /* in it */
        bool is_kept;        /* otherwise the open is undone at the end */
};

/* @reply starts as zeroes. @resume is NULL for an open. Of @options, this takes the wait, the
 * group and the version. */
int version_request(struct version_reply *reply, shmc *c, struct msg_set_open *request,
                    struct msg_resume *resume, const struct shmc_set_options *options,
                    struct error *error);
/* Reads the next entry, and checks its range. */
int version_next_entry(struct version_reply *reply, struct msg_entry *ret, struct error *error);
void version_reply_end(struct version_reply *reply);
