/* SPDX-License-Identifier: MIT */

/*
 * The allocations that wait for room in one heap, oldest first. When room comes free, a round goes
 * through them and tries those that could fit. New allocations yield to it, so that waiters get the
 * first go, but not for long: a waiter that only seems to fit must not hold the heap up.
 */

#pragma once

#include "daemon/model/heap.h"

/* An allocation's place on a waitlist. */
struct waiter {
        struct list link;
        struct needs needs;
        unsigned n_yields;
        struct turn turn;         /* requested once a round that it yielded to is over, ... */
        struct turn_queue *queue; /* ... in this queue */
        void (*try)(struct model *model, struct waiter *waiter);
};

/* One that waits already keeps its place. With no @needs at all it is tried in every round. */
void waitlist_add(struct heap *heap, struct waiter *waiter, struct needs needs);
/* Whether a new waiter has to let a round go first. It then gets its turn afterwards. */
bool waitlist_defer(struct heap *heap, struct waiter *waiter);

/* There may be room now. */
void waitlist_wake(struct model *model, struct heap *heap);
void waitlists_wake(struct model *model, struct device *device);
/* The settings have changed, so all get a try, which may be a refusal. */
void waitlist_retry_all(struct model *model, struct heap *heap);
