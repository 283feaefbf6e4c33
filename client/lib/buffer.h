/* SPDX-License-Identifier: MIT */
#pragma once

#include "client/lib/explain.h"

struct shmc_buffer {
        struct region region; /* listed if it is mapped */
        shmc *c;
        uint64_t epoch;
        struct mapping *mapping; /* NULL with SHMC_NO_MAP */
        uint64_t offset;
        shmc_set *set; /* NULL unless it is a set's; the rest is under that set's lock */
        struct list set_link;
        bool has_entries;
        uint32_t position; /* among the buffers that have */
        char strings[];    /* its device, heap and label */
};

/* -EINVAL for NULL, -ECHILD in a forked child, -ESTALE if it is vacant. */
int buffer_check(const shmc_buffer *b, struct error *error);

int buffer_check_range(const shmc_buffer *b, uint64_t offset, uint64_t size, struct error *error);
/* As shmc_buffer_local_device(). */
int buffer_find_local_device(const shmc_buffer *b, struct error *error);

static inline void *buffer_address_at(const shmc_buffer *b, uint64_t offset) {
        return b->mapping ? (void *)(b->region.address + offset) : NULL;
}

static inline struct msg_reference buffer_reference(const shmc_buffer *b) {
        return (struct msg_reference){ b->region.id, !(b->region.flags & PROTO_READ_ONLY) };
}

/* Both take a draft's writable buffer, mapped or not. The first returns the descriptor of its host
 * segment, and the second gives that the pages that it lacks. */
int buffer_open_backing(shmc_buffer *b, struct error *error);
int buffer_back(shmc_buffer *b, struct error *error);

/* draft.c. Whether releasing @b is to do nothing; if not, its set has let go of it. */
bool set_keeps_buffer(shmc_buffer *b);

/* release.c */

/* These are for a set's buffers. The first gives up the memory but not the addresses; the second
 * gives up the reference too. */
void buffer_suspend(shmc_buffer *b);
void buffer_hollow_out(shmc_buffer *b);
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

/* Makes a buffer from one record of a reply. *@ret may be set even if this fails. */
int buffer_make(struct call *call, struct msg_buffer *record, uint64_t flags, struct grant *grant,
                shmc_buffer **ret, struct error *error);
/* Makes a set's buffer stand for the one in @record, at the same address. */
int buffer_remap(shmc_buffer *b, uint64_t epoch, const struct msg_buffer *record,
                 struct error *error);
/* Applies SHMC_POPULATE and SHMC_ZERO. */
int buffer_prepare(shmc_buffer *b, uint64_t flags, struct error *error);

/* Turns the reply to an allocation or import into mapped buffers, or undoes the call. */
int buffers_acquire(struct call *call, struct acquisition *acquisition, shmc_buffer *ret[],
                    struct error *error);
