/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * A connection. The library has no thread, so whichever caller is waiting polls the sockets for all
 * of them, and reconnects if need be. The lock is never held while waiting or in a driver.
 */

#include "base/socket.h"
#include "base/tree.h"
#include "client/lib/library.h"
#include "proto/stream.h"

#define RELEASES_PER_NOTICE 128

/* A descriptor, and the file that it stood for. */
struct noted_fd {
        int fd;
        dev_t device;
        ino_t inode;
};

/* See inheritance.h. */
struct inherited_holds {
        unsigned generation; /* of the child that the rest is about */
        size_t n_holds;
        struct msg_child child;
        void *lock_mapping;
        shmc *own;                           /* the child's connection, if it has needed one */
        struct noted_fd lock_file, lifeline; /* the second is that connection's */
        uint64_t deadline;                   /* for connecting */
        bool is_cut_off;                     /* its holds end only all at once */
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
        struct msg_inherited items[RELEASES_PER_NOTICE];
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): grouped by owner instead */
struct shmc {
        /* Constant */
        char address_text[sizeof(struct sockaddr_un)];
        struct socket_address address;
        char name[PROTO_LABEL_MAX + 1];
        uint64_t timeout;
        unsigned generation; /* of the process that connected */
        bool guards_everything;
        int (*should_stop)(void *userdata);
        void *userdata;

        /* Under the process lock */
        struct list process_link;
        struct fork_plan fork_plan;

        /* Under the inheritance's lock */
        struct list inherited_link;
        struct inherited_holds inheritance;

        size_t n_users; /* atomic: the handle, and each buffer */

        pthread_mutex_t lock; /* covers the rest */

        /* link.c */
        enum {
                LINK_DOWN,
                LINK_GREETING,
                LINK_UP
        } state;
        struct stream stream;
        bool was_reached; /* so that its absence is a restart, not a wrong address */
        uint64_t next_attempt, backoff;
        struct msg_welcome session;
        uint64_t epoch; /* counts sessions; what an earlier one held is gone */

        /* wait.c */
        struct list waiters; /* the oldest first */
        int wake_fd, epoll_fd;
        uint64_t poll_start, poll_length; /* the length is 0 unless a thread is polling */
        /* Time spent polling. Unlike a real clock, it stands still while this process is stopped.
         */
        uint64_t clock;
        uint64_t last_heard; /* on that clock */
        bool pinged;

        /* notice.c */
        int lifeline, lock_file;
        struct list notices; /* that it had no room for */
        uint64_t n_notices;

        /* call.c */
        uint64_t next_sequence;
        struct slot {
                struct call *call;
                bool awaits_reply; /* without a call: to one that was given up */
        } slots[PROTO_TAG_MAX + 1];

        /* mapping.c */
        struct tree mappings;
        struct list idle_mappings; /* the oldest first */
        bool has_pinned;           /* atomic: one of those has ever pinned memory */
        size_t n_waiting_for_room; /* while there are any, no mapping is kept that pins memory */
};

/* A new connection to the daemon that @other had reached. */
int connection_open_like(const shmc *other, int (*should_stop)(void *userdata), void *userdata,
                         shmc **ret, struct error *error);
bool connection_is_inherited(const shmc *c);
/* -EINVAL for NULL, -ECHILD in a forked child. */
int connection_check(const shmc *c, struct error *error);
/* -ESTALE if what was held in @epoch is gone. */
int connection_check_epoch(shmc *c, uint64_t epoch, struct error *error);
void connection_ref(shmc *c, size_t n);
void connection_unref(shmc *c, size_t n);

/* The following are called with the lock held. */

/* link.c: the socket, and getting it back */

/* Tries to connect if it is time. Returns in how long to call again, or NEVER. */
uint64_t link_maintain(shmc *c);
/* Writes what the socket takes of a packet, and queues the rest. */
int link_send_copy(shmc *c, const void *bytes, size_t size);
void link_flush(shmc *c);
/* Reads once, and hands out what came. */
void link_receive(shmc *c);
void link_ping(shmc *c);

/* wait.c */

struct waiter {
        struct list link;
        pthread_cond_t wake;
        uint64_t start;   /* of its wait, or of the silence since an earlier one was answered */
        bool must_finish; /* should_stop() is not asked */
        bool is_away;     /* in should_stop() */
        bool was_stopped;
        bool (*is_done)(const shmc *c, const struct waiter *waiter);
        struct error *error; /* its code is set to end the wait */
};

int wait_init(shmc *c);
void wait_deinit(shmc *c);
/* For the socket, while it is open. */
int wait_watch(shmc *c, int fd);
void wait_unwatch(shmc *c, int fd);

/* Returns 0 once the waiter is done; -ETIMEDOUT if the daemon stays silent, or what else befell the
 * connection. Drops the lock meanwhile. */
int wait_until_done(shmc *c, struct waiter *waiter, struct error *error);
/* @answered is NULL if it has stopped waiting. */
void wait_note_reply(shmc *c, struct waiter *answered);
void wait_fail_all(shmc *c, const struct error *error);
/* There is something new to write: has the polling thread look again. */
void wait_interrupt(shmc *c);

/* notice.c: the lifeline */

/* These do nothing if @epoch is over. The first two may wait, which drops the lock. */
void notice_close_set(shmc *c, uint64_t epoch, struct msg_reference *version);
void notice_release(shmc *c, uint64_t epoch, struct msg_release releases[], size_t n);
void notice_cancel(shmc *c, uint64_t epoch, struct msg_cancel *cancel);
/* Waits without asking should_stop(), so the process lock may be held. */
int notice_fork(shmc *c, uint64_t epoch, struct msg_fork *fork, struct msg_inherited items[],
                size_t n);
/* From a new child, on its parent's lifeline. It is only for listings, so it may get lost. */
void notice_child_pid(shmc *c, uint64_t key, int wait_msec);
void notice_child_release(shmc *c, uint64_t key, struct msg_inherited items[], size_t n);
void notices_flush(shmc *c);
/* Forgets the unsent ones, and takes over both descriptors, which may be -1. */
void notices_reset(shmc *c, int lifeline, int lock_file);
