/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * The allocations that wait for room in one heap, oldest first. When room comes free, a round goes
 * through them and tries those that could fit. New allocations yield to it, so that waiters get the
 * first go, but not for long: a waiter that only seems to fit must not hold the heap up.
 */

#include "daemon/model/turn.h"

struct allocation;
struct device;
struct heap;
struct model;

/* What an allocation cannot do without. It may still not fit with that. */
struct needs {
        uint64_t segments; /* bytes of new segments, ... */
        uint64_t hole;     /* ... or else a hole of this size */
        uint64_t total;    /* bytes in both together */
};

struct waitlist {
        struct list waiting;
        struct list cursor;      /* among them during a round, before the next to look at */
        struct list yielding;    /* new allocations that wait for the round */
        struct list device_link; /* on its device's waiting_heaps, unless it is woken */
        struct turn turn;
        bool is_woken;                  /* another round is due */
        unsigned n_misses;              /* failed tries in this round */
        struct needs least, least_seen; /* of all waiters; of those that this round has passed */
};

void waitlist_init(struct waitlist *list);
void waitlist_deinit(struct waitlist *list);

/* One that waits already keeps its place. With @for_any_change it is tried in every round. */
void waitlist_add(struct allocation *allocation, bool for_any_change);
/* Whether a new allocation has to let a round go first. It then gets a turn afterwards. */
bool waitlist_defer(struct allocation *allocation);

/* There may be room now. */
void allocations_wake_heap(struct model *model, struct heap *heap);
void allocations_wake_device(struct model *model, struct device *device);
/* The settings have changed, so all get a try, which may be a refusal. */
void allocations_reconsider(struct model *model, struct heap *heap);
