/* SPDX-License-Identifier: MIT */

/*
 * The state of a connection, by the module that owns it. The library has no thread, so whichever
 * caller is waiting polls the sockets for all of them, and reconnects if need be. The lock is never
 * held while waiting or in a driver.
 */
#pragma once

#include "base/socket.h"
#include "base/tree.h"
#include "client/lib/process/library.h"
#include "client/lib/process/process.h"
#include "proto/stream.h"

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
        /* How the link reaches the request layer, which sets them. They run with the lock held. */
        void (*on_link_up)(shmc *c);
        void (*on_reply)(shmc *c, struct received *packet);

        pthread_mutex_t lock; /* covers the rest */

        /* lifeline.c */
        int lifeline, lock_file;
        struct list notices; /* that it had no room for */
        uint64_t n_notices;

        /* link.c */
        enum {
                LINK_DOWN,
                LINK_GREETING,
                LINK_UP
        } state;
        struct stream stream;
        uint64_t socket_number; /* grows whenever the socket is lost; never 0 */
        bool was_reached;       /* so that its absence is a restart, not a wrong address */
        uint64_t next_attempt, backoff;
        struct msg_welcome session;
        /* Counts the daemon's sessions; what an earlier one held is gone. Channels read it
         * unlocked. */
        _Atomic uint64_t epoch;
        int wake_fd, epoll_fd;
        uint64_t poll_start, poll_length; /* the length is 0 unless a thread is polling */
        uint64_t clock; /* time spent polling, which stands still while this process is stopped */
        uint64_t last_heard; /* on that clock */
        bool pinged;

        /* signal.c */
        struct list signal_fds;

        /* wait.c */
        struct list waiters; /* the oldest first */

        /* call.c */
        uint64_t next_sequence;
        struct slot {
                struct call *call;
                uint64_t awaited_on; /* the number of the socket that owes a reply, or 0 */
        } slots[PROTO_TAG_MAX + 1];

        /* mapping.c */
        struct tree mappings;
        struct list idle_mappings; /* the oldest first */
        size_t n_waiting_for_room; /* atomic; while there are any, no idle mapping pins memory */
};

static inline bool connection_is_inherited(const shmc *c) {
        return c->generation != fork_generation();
}

/* -EINVAL for NULL, -ECHILD in a forked child. */
static inline int connection_check(const shmc *c, struct error *error) {
        if (!c)
                return library_fail_null("the connection", error);
        if (connection_is_inherited(c))
                return fail(error, -ECHILD,
                            "the handle was inherited through fork(), and stays the parent's: "
                            "connect again in the child, and import by token");
        return 0;
}
