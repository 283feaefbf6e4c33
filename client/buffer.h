/* SPDX-License-Identifier: MIT */
#pragma once

#include "client/explain.h"

struct shmc_buffer {
        struct region region; /* listed if it is mapped */
        shmc *c;
        uint64_t epoch;
        struct mapping *mapping; /* NULL with SHMC_NO_MAP */
        uint64_t offset;
        char strings[]; /* its device, heap and label */
};

/* -EINVAL for NULL, -ECHILD in a forked child. */
int buffer_check(const shmc_buffer *b, struct error *error);

static inline struct msg_reference buffer_reference(const shmc_buffer *b) {
        return (struct msg_reference){ b->region.id, !(b->region.flags & PROTO_READ_ONLY) };
}

/* Frees references whose call is about to be undone, so the daemon is not told of them. */
void buffers_abandon(size_t n, shmc_buffer *const buffers[]);

/* acquire.c */

struct acquisition {
        size_t n;
        uint64_t flags;            /* the caller's */
        const uint64_t *sizes;     /* for an allocation */
        const char *const *tokens; /* for an import */
        bool has_sampled_guard;    /* set by buffers_acquire() */
};

/* Turns the reply to an allocation or import into mapped buffers, or undoes the call. */
int buffers_acquire(struct call *call, struct acquisition *acquisition, shmc_buffer *ret[],
                    struct error *error);
