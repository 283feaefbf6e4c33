/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * The driver as one process sees it, and the frame around each of its calls. A "card" is a place
 * in the machine's PCI order, and a "device" is a place in this process's order.
 */

#include "tests/sim/call.h"
#include "tests/sim/cuda/abi.h"
#include "tests/sim/cuda/objects.h"

#define N_CARDS 4

struct card {
        char uuid[41];
        int domain, bus;
        unsigned minor;  /* of its device node */
        unsigned speed;  /* CUDA's usual order is the fastest first */
        unsigned island; /* cards of one island can reach each other's memory */
};

extern struct card cards[N_CARDS];

/* Guarded by the lock. */
struct driver {
        uint64_t memory_size, granularity, compute_mode;
        bool has_mps, has_fabric;
        uint32_t imex_channel; /* 0 for none */
        bool present[N_CARDS]; /* in this process's container */

        bool initialized;
        int n_devices;
        int64_t card_of_device[N_CARDS];
};

extern struct driver driver;

/* Takes the lock. Returns the code that the call must fail with, or 0. */
int call_enter(const char *name, bool needs_init);
/* Stalls or fails on request. */
int call_obey_rules(int64_t card);

/* Opens a driver function, which then holds the lock until it returns. @card is the one that the
 * call concerns, and is evaluated under the lock. */
#define CALL_IF(needs_init, card)                                             \
        CLEANUP(call_leave) int call_code = call_enter(__func__, needs_init); \
        if (call_code == 0)                                                   \
                call_code = call_obey_rules(card);                            \
        if (call_code != 0)                                                   \
        return call_code
#define CALL(card) CALL_IF(true, card)

/* NO_DEVICE if there is no such device. */
static inline int64_t card_of(CUdevice device) {
        return device >= 0 && device < driver.n_devices ? driver.card_of_device[device] : NO_DEVICE;
}

static inline bool can_reach(int64_t card, int64_t home) {
        return cards[card].island == cards[home].island;
}

bool is_visible(int64_t card);
/* Whether cards have what the attribute stands for. */
bool supports(unsigned attribute);
uint64_t card_free_memory(int64_t card);
