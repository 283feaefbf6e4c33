/* SPDX-License-Identifier: MIT */

/*
 * The sender's side of a channel's queues. It makes no system call, and believes nothing that it
 * reads in a seat beyond which slots that seat keeps. One thread at a time.
 */
#pragma once

#include "base/list.h"
#include "proto/areas.h"

struct peer {
        uint64_t seat;
        const struct seat_area *area;
        bool is_latest;
        uint64_t n_served; /* its n_waits when it was last woken */
};

struct sender {
        /* Set by the caller */
        const struct roster *roster;
        struct sender_area *area;
        uint32_t n_slots;
        uint64_t ordinal;
        bool is_latest;

        /* Kept by the caller, as of this version of the roster */
        uint64_t version;
        bool is_incomplete; /* a listed seat is not among the peers */
        size_t n_peers;
        struct peer peers[PROTO_RECEIVERS_MAX];

        uint64_t head, forgotten, retired;
        struct list free, sent; /* the second by sequence; an acquired slot is on neither */
        struct sender_slot {
                struct list link;
                uint64_t sequence;
        } slots[PROTO_SLOTS_MAX];
};

/* Carries on from wherever a predecessor stopped, whatever that wrote. The peers come first. */
void sender_start(struct sender *sender);

static inline bool sender_is_outdated(const struct sender *sender) {
        return sender->roster->version != sender->version;
}

/* Returns 0 if a slot can be acquired, -EAGAIN, or -ERESTART if the peers are outdated. */
int sender_prepare(struct sender *sender);
/* After that has returned 0. */
uint32_t sender_acquire(struct sender *sender);
void sender_put_back(struct sender *sender, uint32_t slot);
/* Returns the frame's sequence. Bring the peers up to date afterwards, and then ask the next. */
uint64_t sender_send(struct sender *sender, uint32_t slot, uint64_t size, uint64_t meta_size);
/* Whether the receivers' bell has to be rung. Asking counts as doing so. */
bool sender_owes_wake_up(struct sender *sender);
/* Has the sender's bell rung for any change after the next sender_prepare(). */
void sender_ask_for_wake_up(struct sender *sender);
