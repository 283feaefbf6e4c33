/* SPDX-License-Identifier: MIT */

/* One version of a set, or a draft of the next, as this process has it open. */
#pragma once

#include "client/lib/memory/buffer.h"
#include "client/lib/set/table.h"
#include "client/lib/set/watch.h"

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
        void *userdata; /* for that */

        pthread_mutex_t lock; /* covers the rest; the entries only until the commit */
        bool committed;       /* atomic */
        bool in_doubt;        /* its commit got no answer */
        uint64_t epoch, number;
        uint64_t id; /* 0 while it is suspended */
        char fingerprint[PROTO_SET_TEXT_MAX + 1];
        struct table table;
        struct list buffers; /* in the order of their ids */
        size_t n_buffers;    /* that entries refer to */
        /* Freed by the commit or a resume. Their handles stay harmless until the set is closed. */
        struct list freed_buffers;
        shmc_buffer *table_buffer; /* from the start of a commit until its end is known */
        struct set_watcher watcher;
};

/* -EINVAL for NULL, -ECHILD in a forked child. */
int set_check(const shmc_set *s, struct error *error);
/* Maps a version's next buffer, and makes it the set's last. */
int set_take_buffer(shmc_set *s, struct call *call, struct msg_buffer *record, shmc_buffer **ret,
                    struct error *error);
/* @entry as callers see it. It borrows the strings. */
struct shmc_entry set_locate_entry(const struct msg_entry *entry, shmc_buffer *b);
/* Adds an entry for a range that has been checked. */
int set_add_entry(shmc_set *s, const struct msg_entry *entry, shmc_buffer *b, struct error *error);
/* Once, when the entries are final: lets fault reports name them, memory permitting. */
void set_show_entries(shmc_set *s);
/* Tells the daemon that the set no longer holds its version, if it has one. */
void set_close_version(shmc_set *s);
/* From now on a forked child holds this version for the set's buffers, unless the set is not
 * inherited. With 0 it holds none. */
void set_let_children_hold(shmc_set *s, uint64_t version);
/* Whether releasing @b is to do nothing. If not, it is no set's from now on. */
bool set_keeps_buffer(shmc_buffer *b);

/* NULL if it has none. All of a set's buffers are on one card, and have the same flags. */
static inline shmc_buffer *set_first_buffer(shmc_set *s) {
        return LIST_FIRST(&s->buffers, shmc_buffer, set_link);
}
