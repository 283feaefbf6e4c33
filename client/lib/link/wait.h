/* SPDX-License-Identifier: MIT */

/* Waiting for the daemon, in any number of threads. Both functions need the connection's lock. */
#pragma once

#include "client/lib/link/link.h"

struct waiter {
        struct list link;
        pthread_cond_t wake;
        uint64_t start;   /* of its wait, or of the silence since an earlier one was answered */
        bool must_finish; /* should_stop() is not asked */
        bool is_away;     /* in should_stop() */
        bool was_stopped;
        bool (*is_done)(const shmc *c, const struct waiter *waiter);
        struct error *error; /* NULL unless it is waiting; its code is set to end the wait */
};

/* Returns 0 once the waiter is done; -ETIMEDOUT if the daemon stays silent, or the link's failure.
 * Drops the lock meanwhile. */
int wait_until_done(shmc *c, struct waiter *waiter, struct error *error);
/* @answered is NULL if it has stopped waiting. */
void wait_note_reply(shmc *c, struct waiter *answered);
