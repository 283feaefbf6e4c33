/* SPDX-License-Identifier: MIT */

/*
 * A receiver's side of a channel's queues. It makes no system call, and checks whatever it reads.
 * One thread at a time, except that any may release and ask whether a wake-up is owed.
 */
#pragma once

#include "proto/areas.h"

struct receiver {
        /* Set by the caller */
        const struct roster *roster;
        const struct sender_area *sender;
        struct seat_area *seat;
        uint64_t slot_size;
        uint32_t n_slots, member;
        bool is_latest;

        uint64_t started;          /* as last read from the sender's area */
        uint64_t ordinal;          /* of the sender whose frames and ending come next */
        bool has_begun;            /* it has been given a frame or an ending */
        bool was_told;             /* that this sender has closed */
        _Atomic uint64_t n_served; /* the sender's n_waits when it was last woken from here */
};

struct delivery {
        uint32_t slot;
        uint64_t sequence, size, meta_size, n_skipped;
};

/* Once its seat is listed. Returns whether the sender's bell has to be rung. */
bool receiver_start(struct receiver *receiver);
/* Returns 0 with a frame, -EAGAIN, -EPIPE, -ECONNRESET, -E2BIG, or -EBADMSG for a frame that makes
 * no sense and is passed over. Even -EAGAIN may leave a wake-up owed, if *@ret_has_freed. */
int receiver_take(struct receiver *receiver, struct delivery *ret, bool *ret_has_freed);
/* Whether there is a frame or an ending to take. */
bool receiver_is_ready(struct receiver *receiver);
void receiver_release(struct receiver *receiver, uint32_t slot, uint64_t sequence);
/* It takes no more frames, and keeps those that it holds. A wake-up may be owed. */
void receiver_leave(struct receiver *receiver, uint64_t now_nsec);
/* Whether the sender's bell has to be rung after a release. Asking counts as doing so. */
bool receiver_owes_wake_up(struct receiver *receiver);
/* The same after the release of the frame @sequence, which may have freed nothing. */
bool receiver_owes_wake_up_for(struct receiver *receiver, uint64_t sequence);

/* Has the receivers' bell rung for any frame that the next receiver_is_ready() does not see. */
static inline void receiver_ask_for_wake_up(struct receiver *receiver) {
        receiver->seat->n_waits++;
}
