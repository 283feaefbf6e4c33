/* SPDX-License-Identifier: MIT */

/* A connection's life, from shmc_connect() until its last buffer and set have gone, in a child too.
 */
#pragma once

#include "client/lib/link/connection.h"
#include "client/lib/request/notice.h"

/* A descriptor, and the file that it stood for. */
struct noted_fd {
        int fd;
        dev_t device;
        ino_t inode;
};

/* What a forked child holds through the connection; see inheritance.h. */
struct inherited_holds {
        unsigned generation; /* of the child that the rest is about */
        size_t n_holds;
        struct msg_child child;
        void *lock_mapping;
        shmc *own;                           /* the child's connection, if it has needed one */
        struct noted_fd lock_file, lifeline; /* the second is that connection's */
        uint64_t deadline;                   /* for connecting */
        bool is_cut_off; /* it cannot connect, so its holds end only all at once */
};

/* What atfork.c prepares for the child. */
struct fork_plan {
        bool is_active; /* the connection is this process's, or it holds memory through it */
        enum fork_outcome {
                FORK_UNTOLD, /* the daemon need not or cannot be told, and the memory is safe */
                FORK_TOLD,
                FORK_FAILED, /* the child must do without the memory */
        } outcome;
        shmc *sender; /* of the notices */
        uint64_t epoch;
        struct msg_fork fork;
        void *lock_mapping;
        size_t n_holds, n_items; /* those that have been sent; those that have not */
        struct msg_inherited items[RECORDS_PER_NOTICE];
};

struct session {
        shmc c;
        size_t n_users;   /* atomic: the handle, and each buffer and set */
        struct list link; /* under the process lock, as is the plan */
        struct fork_plan plan;
        struct list inherited_link; /* under the inheritance lock, as are the holds */
        struct inherited_holds holds;
};

/* All of this process's, the inherited ones too. Under the process lock. */
extern struct list sessions;

static inline struct session *session_of(const shmc *c) {
        return CONTAINER_OF(c, struct session, c);
}

/* Unless @known is NULL it counts as the address, and as one where a daemon has been reached. */
int session_open(const struct shmc_connect_options *options, const struct socket_address *known,
                 shmc **ret, struct error *error);
void session_ref(shmc *c);
void session_unref(shmc *c, size_t n);
/* Takes it off the list, so that a fork leaves it alone. */
void session_unlist(shmc *c);
