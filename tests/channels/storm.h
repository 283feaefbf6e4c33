/* SPDX-License-Identifier: MIT */
#pragma once

/* What the processes of storm.c share, so that they can check one another's frames. */

#include <stdatomic.h>

#include "tests/support/channels.h"

#define STORM_HEAP "storm"
#define N_FRAMES_MAX (UINT64_C(1) << 32)

typedef _Atomic uint64_t frame_set[N_FRAMES_MAX / 64];

/* One channel. Its frames are numbered from 1, through all its senders. */
struct record {
        const char *name;
        uint64_t n_slots, n_kept; /* for a SHMC_LATEST receiver, when all is quiet */
        _Atomic uint64_t n_begun, n_sent, n_senders;
        _Atomic uint64_t n_takers_killed;
        frame_set doubtful; /* the sender was killed while it sent them */
        frame_set taken;    /* by a taker */
};

enum phase {
        PHASE_OPENING,
        PHASE_RUNNING,
        PHASE_LETTING_GO, /* receivers hold no frame past the next */
        PHASE_CLOSING,    /* senders count their slots and close, and the others follow */
};

/* One end, and each process that takes its place. */
struct role {
        const char *name;
        struct record *record;
        uint64_t flags;
        bool is_taker; /* each frame of the channel goes to exactly one of these */
        bool polls;

        _Atomic bool is_open, must_close;
        const _Atomic enum phase *phase;
        uint64_t seed;
        _Atomic uint64_t newest; /* frame that it has sent or received */
};

static inline bool frame_set_has(const frame_set set, uint64_t number) {
        return set[number / 64] >> number % 64 & 1;
}

/* A child_function for a struct role. */
void play_role(struct child *parent, void *argument);
