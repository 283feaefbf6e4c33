/* SPDX-License-Identifier: MIT */

/*
 * The host memory through which a channel's ends work; see "Channels" in shmd-protocol(7). Each
 * area has one writer, and the others get it read-only. Ends of different releases meet here, so
 * this is a stored format.
 *
 * Where one side stores and then looks at what the other stores, both accesses are sequentially
 * consistent, so that at least one of them sees the other.
 */

#pragma once

#include <stdatomic.h>
#include <sys/socket.h>

#include "proto/channels.h"

/* What different ends write, or one writes at different rates, lies this far apart. */
#define AREA_APART _Alignas(128)
#define AREA_SLOT_BITS 10
#define AREA_MEMBER_BITS 8
#define AREA_SEQUENCE_LIMIT (UINT64_C(1) << (64 - AREA_SLOT_BITS))
#define AREA_ENDINGS_KEPT 64

_Static_assert(PROTO_SLOTS_MAX <= 1 << AREA_SLOT_BITS, "a word holds any slot");
_Static_assert(PROTO_RECEIVERS_MAX <= 64, "a word has a bit for each member");

/* The daemon's. A channel's senders have the ordinals 1, 2, 3... */
struct roster {
        _Atomic uint64_t version;   /* grows after any change to the seats or their members */
        _Atomic uint64_t n_ended;   /* senders */
        _Atomic uint64_t died;      /* of the latest of those, by ordinal modulo 64 */
        _Atomic uint64_t is_stale;  /* the keeper has gone, or the slots with their card's memory */
        _Atomic uint64_t last_seat; /* one up to this that is not listed has gone */
        _Atomic uint64_t seats[PROTO_RECEIVERS_MAX]; /* ids, or 0 */

        /* For the next front end. */
        struct {
                uint64_t last_seat, n_unread;
        } mailbox;
};

/* What the sender finds in its mailbox, with the descriptor of a seat's area. */
struct introduction {
        uint64_t seat, is_latest;
};

/* A frame is sent by the store to @word, which comes last. */
struct ring_entry {
        _Alignas(64) _Atomic uint64_t word;
        _Atomic uint64_t size, meta_size, ordinal;
};

/* The sender's, and then its successor's. The slots' metadata follows the ring. */
struct sender_area {
        _Atomic uint64_t n_waits; /* grows whenever the sender wants to be woken */
        _Atomic uint64_t lacks_receiver, is_latest;
        _Atomic uint64_t started, closed, gone; /* the ordinal of the last sender to get that far */
        AREA_APART _Atomic uint64_t head;       /* the last sequence, or the one before */
        /* Frames up to these may be overwritten: although a new receiver has yet to take them;
         * although a SHMC_LATEST receiver is about to pin them. */
        AREA_APART _Atomic uint64_t forgotten;
        _Atomic uint64_t retired;
        AREA_APART struct ring_entry ring[];
};

/* A receiver's, or that of all members of a pool. A lone receiver is member 0. */
struct seat_area {
        _Atomic uint64_t n_waits; /* grows whenever a member wants to be woken */
        _Atomic uint64_t active;  /* a bit for each member that takes frames */
        struct {
                _Atomic uint64_t left_at; /* on CLOCK_MONOTONIC, in nanoseconds */
                _Atomic uint64_t head;    /* at that time */
                _Atomic uint64_t is_gone; /* it holds nothing, and writes no more */
        } members[PROTO_RECEIVERS_MAX];
        AREA_APART _Atomic uint64_t pins[2]; /* with SHMC_LATEST: the held frames' words, or 0 */
        AREA_APART _Atomic uint64_t cursor;  /* the last sequence that was taken */
        _Atomic uint64_t skipped;            /* a new member has moved it past frames up to this */
        _Atomic uint64_t holds[];            /* without: for each slot, see hold_word() */
};

static inline uint64_t ring_word(uint64_t sequence, uint32_t slot) {
        return sequence << AREA_SLOT_BITS | slot;
}

static inline uint64_t ring_word_sequence(uint64_t word) {
        return word >> AREA_SLOT_BITS;
}

static inline uint32_t ring_word_slot(uint64_t word) {
        return (uint32_t)word & ((1U << AREA_SLOT_BITS) - 1);
}

/* The last frame that was taken from a slot. @holder is its member plus 1, or 0 once released. */
static inline uint64_t hold_word(uint64_t sequence, uint32_t holder) {
        return sequence << AREA_MEMBER_BITS | holder;
}

static inline uint64_t hold_word_sequence(uint64_t word) {
        return word >> AREA_MEMBER_BITS;
}

static inline uint32_t hold_word_holder(uint64_t word) {
        return (uint32_t)word & ((1U << AREA_MEMBER_BITS) - 1);
}

/* Frames that have not been taken each have a slot, so no more entries are ever needed. */
static inline uint32_t ring_size(uint32_t n_slots) {
        return n_slots < 2 ? 1 : 2U << (31 - __builtin_clz(n_slots - 1));
}

static inline uint32_t ring_index(uint32_t n_slots, uint64_t sequence) {
        return (uint32_t)sequence & (ring_size(n_slots) - 1);
}

static inline size_t meta_offset(uint32_t n_slots, uint32_t slot) {
        return sizeof(struct sender_area) + ring_size(n_slots) * sizeof(struct ring_entry) +
               (size_t)slot * PROTO_META_MAX;
}

static inline size_t sender_area_size(uint32_t n_slots) {
        return meta_offset(n_slots, n_slots);
}

static inline size_t seat_area_size(uint32_t n_slots) {
        return offsetof(struct seat_area, holds) + n_slots * sizeof(uint64_t);
}

/* The sequence of the last frame that was sent, which is known to be @at_least. */
static inline uint64_t ring_head(const struct sender_area *area, uint32_t n_slots,
                                 uint64_t at_least) {
        uint64_t head = max_u64(area->head, at_least) % AREA_SEQUENCE_LIMIT;

        /* The next entry may have been written more than once since. */
        return head + (ring_word_sequence(area->ring[ring_index(n_slots, head + 1)].word) > head);
}

/* A bell is a socket whose peer has been closed. It is always ready, and each shutdown() is a new
 * edge for every epoll that watches it. So nobody can take a wake-up away, or make this block. */
static inline void bell_ring(int bell) {
        shutdown(bell, SHUT_RDWR);
}
