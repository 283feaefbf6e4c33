/* SPDX-License-Identifier: MIT */

/*
 * Moves a version between its card and host memory. Each buffer gets a new segment, and the keeper
 * copies into that. Only once all are copied do the buffers change segments, in one event. Nothing
 * of a move is saved before that, so a restart simply forgets it.
 */

#pragma once

#include "daemon/model/set.h"
#include "daemon/model/waitlist.h"

struct move {
        uint64_t version;  /* by id, since it may go meanwhile */
        struct heap *heap; /* the set's */
        struct heap *host; /* that it is parked in; NULL if it comes back */
        uint64_t size;     /* on the card */
        /* Called once after move_start(), and never from within it. @error is NULL on success. */
        void (*done)(struct model *model, struct move *move, const struct error *error);

        struct list link; /* in its card's, once it has started */
        struct turn turn;
        bool is_running;
        struct segment **segments; /* the new ones, in the order of the buffers */
        size_t n_segments, n_created, n_copied;
        uint64_t last_copied; /* a buffer's id */
};

/* What @version takes in segments of @device. */
uint64_t move_size(const struct version *version, const struct device *device);

/* The first five members are filled in, and there is room. */
int move_start(struct model *model, struct move *move, struct version *version);
/* Gives up its new segments, and does not call done(). */
void move_stop(struct model *model, struct move *move);

static inline bool move_has_started(const struct move *move) {
        return move->segments;
}

/* The keeper's answers about a new segment of a move. @error is NULL on success. */
void move_segment_created(struct model *model, struct segment *segment, const struct error *error);
void move_segment_filled(struct model *model, struct segment *segment, const struct error *error);
