/* SPDX-License-Identifier: MIT */

/*
 * Divides the front end's work evenly among users, by start-time fair queuing. Whatever a user
 * causes is done in bounded turns, which wait in that user's queue. The user who has had the least
 * effort goes next, and being idle earns no credit.
 *
 * Effort is counted and not timed, so that nobody pays for the front end being preempted. Its unit
 * is what a byte of a request or a reply costs.
 */

#pragma once

#include "base/list.h"

#define EFFORT_STEP 256 /* of any turn or packet */
#define EFFORT_ITEM 32  /* of dealing with one buffer */
#define EFFORT_PER_TURN (16 * KIB)

struct turns;

struct turn {
        struct list link;
        void (*take)(struct turns *turns, struct turn *turn);
};

/* One user's. */
struct turn_queue {
        struct list link, turns;
        uint64_t spent; /* on the scale of turns->now */
        uint32_t uid;
};

struct turns {
        struct list queues;         /* that may have a turn, by what they have spent */
        struct turn_queue own;      /* for what is no single user's */
        struct turn_queue *current; /* whose turn it is; the own one between turns */
        size_t effort;              /* of this turn so far */
        uint64_t now, most_spent;
        bool are_held; /* no turn is taken for now */
};

void turns_init(struct turns *turns);
void turn_queue_init(struct turn_queue *queue, uint32_t uid);

static inline void turn_init(struct turn *turn, void (*take)(struct turns *, struct turn *)) {
        list_init(&turn->link);
        turn->take = take;
}

static inline bool turn_is_queued(const struct turn *turn) {
        return !list_is_empty(&turn->link);
}

/* One that is queued already keeps its place. */
void turn_request(struct turns *turns, struct turn_queue *queue, struct turn *turn);

static inline void turn_cancel(struct turn *turn) {
        list_remove(&turn->link);
}

bool turns_are_due(struct turns *turns);
/* Takes the next one, which must be due, and returns its effort. */
size_t turns_take(struct turns *turns);

/* Counts against whoever's turn it is. */
static inline void turns_add_effort(struct turns *turns, size_t effort) {
        turns->effort += effort;
}

static inline bool turn_is_spent(const struct turns *turns) {
        return turns->effort >= EFFORT_PER_TURN;
}
