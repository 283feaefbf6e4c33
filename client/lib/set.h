/* SPDX-License-Identifier: MIT */
#pragma once

#include "client/lib/buffer.h"
#include "client/lib/table.h"

/* Those of a set's flags that apply to each of its buffers. */
#define SET_BUFFER_FLAGS (PROTO_NO_MAP | PROTO_POPULATE | PROTO_LIBRARY_FLAGS)

struct shmc_set {
        shmc *c;
        char name[PROTO_SET_TEXT_MAX + 1];
        char heap[NAME_ARGUMENT_MAX];             /* in full, as the daemon told */
        char opened_with[PROTO_SET_TEXT_MAX + 1]; /* the fingerprint that was asked for */
        uint64_t flags, wait_usec;
        uint64_t features;
        /* Asked by shmc_set_close(). Whoever answers true closes the set later. */
        bool (*defers_close)(shmc_set *s);
        struct list put_off_link; /* for work.c */

        pthread_mutex_t lock; /* covers the rest; the entries only until the commit */
        bool committed;       /* atomic */
        bool in_doubt;        /* its commit got no answer */
        uint64_t epoch, number;
        uint64_t id; /* 0 while it is suspended */
        char fingerprint[PROTO_SET_TEXT_MAX + 1];
        struct table table;
        struct list buffers; /* in the order of their ids */
        size_t n_buffers;    /* that entries refer to */
        /* Buffers that the commit freed. Their handles stay harmless until the set is closed. */
        struct list husks;
        shmc_buffer *table_buffer; /* from the start of a commit until its end is known */
};

/* -EINVAL for NULL, -ECHILD in a forked child. */
int set_check(const shmc_set *s, struct error *error);
/* Tells the daemon that one reference to a version has ended. */
void set_close_version(shmc *c, uint64_t epoch, uint64_t id, bool writable);

/* From now on a forked child holds this version for the set's buffers, unless the set is not
 * inherited. With 0 it holds none. */
void set_let_children_hold(shmc_set *s, uint64_t version);

static inline void set_unlockp(shmc_set **s) {
        pthread_mutex_unlock(&(*s)->lock);
}

/* Holds the set's lock to the end of the scope. */
#define SET_LOCKED(s)        \
        CLEANUP(set_unlockp) \
        __attribute__((unused)) shmc_set *locked_ = (pthread_mutex_lock(&(s)->lock), (s))

/* draft.c: the two halves of shmc_set_alloc(). In between, the buffer is an ordinary reference. */
int draft_allocate(shmc_set *s, uint64_t size, shmc_buffer **ret, struct error *error);
int draft_adopt(shmc_set *s, shmc_buffer *b, struct error *error);

/* version.c: the reply to an open */

struct version_reply {
        struct call call;
        struct msg_version version;
        struct msg_buffer *buffers;
        size_t n_buffers;
        shmc_buffer *table;  /* mapped; NULL for a draft */
        struct wire entries; /* in it */
        bool is_kept;        /* otherwise the open is undone at the end */
};

/* @resume is NULL for an open. */
int version_request(struct version_reply *reply, shmc *c, struct msg_set_open *request,
                    struct msg_resume *resume, uint64_t wait_usec, struct error *error);
/* Reads the next entry, and checks its range. */
int version_next_entry(struct version_reply *reply, struct msg_entry *ret, struct error *error);
void version_reply_end(struct version_reply *reply);
