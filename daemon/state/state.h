/* SPDX-License-Identifier: MIT */

/*
 * The saved state: every change to the model is appended to a file that the keeper holds.
 *
 * One object of each kind can be marked, and a run of new buffers, so marking needs no memory. The
 * commit writes them in the order of their kinds. They are written sooner, but do not count yet,
 * when an object goes or a second one of a kind is marked.
 *
 * When most of the file is outdated, a successor is written beside it, a few entries per turn. A
 * change goes to the successor too if the writing has passed that object already, so both files are
 * right from the moment the successor is complete until the keeper confirms that it holds it.
 */

#pragma once

#include "daemon/state/entries.h"
#include "daemon/state/file.h"

/* The bytes that a compaction copied, less the changes meanwhile; the objects at its start. */
struct state_measure {
        size_t length;
        uint64_t n_objects;
};

struct cursor {
        enum object_kind kind;
        uint64_t key; /* in that kind's tree */
};

struct state {
        struct model *model;
        struct state_file current, successor, outdated;
        int error; /* the current file lacks a change, so nothing more may be committed */

        const struct tree_node *marked[N_OBJECT_KINDS];
        unsigned marked_kinds; /* a bit for each */
        struct run run;
        /* Yet to be written while it says "gone", since it needs no entry if its buffer goes next.
         */
        struct saved_name ended_hold;

        struct cursor cursor; /* what lies before it is in the successor */
        bool offered;         /* the keeper has been sent the successor */
        size_t offered_length;
        struct state_measure fresh, copied; /* of the current file; of the successor */
        size_t seen_length;                 /* of the current file at the last turn */
        uint64_t next_attempt;

        uint8_t scratch[ENTRY_SIZE_MAX];
};

void state_init(struct state *state, struct model *model);
void state_deinit(struct state *state);

/* Fills an empty model, whose devices are known, from the file @fd, which is taken over. That
 * leaves the file untouched. After a failure the model is good only for model_deinit(). */
int state_restore(struct state *state, int fd, struct error *error);
/* Saves the model's changes from now on; in a new file unless one was restored. */
int state_start(struct state *state, struct error *error);

/* Makes the changes so far count. The model must be between requests. */
int state_commit(struct state *state);

/* Does a bounded share of compaction. Returns a descriptor once there is a successor for the keeper
 * to hold, and -1 otherwise; the answer goes to state_handed_over(). */
int state_work(struct state *state);
/* Starts a compaction, unless one is under way. state_work() does so when it is worth it. */
void state_begin_successor(struct state *state);
bool state_has_work(const struct state *state);
/* Whether changes have to wait until the keeper has taken the successor, or both files would grow
 * without limit. */
bool state_is_backed_up(const struct state *state);
void state_handed_over(struct state *state, bool accepted);
