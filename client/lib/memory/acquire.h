/* SPDX-License-Identifier: MIT */

/* Making buffers from the daemon's records of them. */
#pragma once

#include "client/lib/memory/buffer.h"

struct acquisition {
        size_t n;
        uint64_t flags;            /* the caller's */
        const uint64_t *sizes;     /* for an allocation */
        const char *const *tokens; /* for an import */
        shmc_buffer **ret;
        bool has_sampled_guard; /* set by buffers_acquire() */
};

/* Runs an allocation or an import, and turns its reply into buffers or else undoes it. */
int buffers_acquire(struct call *call, struct acquisition *acquisition, struct error *error);
/* Makes a buffer from one record of a reply. *@ret may be set even if this fails. */
int buffer_make(struct call *call, struct msg_buffer *record, uint64_t flags, struct grant *grant,
                shmc_buffer **ret, struct error *error);
/* Makes a set's buffer stand for the one in @record, at the same address. */
int buffer_remap(shmc_buffer *b, uint64_t epoch, const struct msg_buffer *record,
                 struct error *error);
/* Applies SHMC_POPULATE and SHMC_ZERO. */
int buffer_prepare(shmc_buffer *b, uint64_t flags, struct error *error);
