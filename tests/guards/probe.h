/* SPDX-License-Identifier: MIT */
#pragma once

/* Accesses that a correct program would never make. */

#include "tests/support/harness.h"

#define DAMAGE_ENTRY "Damaged canary: "

enum access {
        ACCESS_WORKS,
        ACCESS_FORBIDDEN, /* the address is reserved, and faults */
        ACCESS_UNMAPPED,  /* it faults only because nothing happens to be there */
};

/* Both really read or write one byte. The CPU's fault is caught; the device is the simulator's. */
enum access cpu_access(uintptr_t address, bool write);
enum access device_access(uintptr_t address, bool write);

static inline uintptr_t start_of(const shmc_buffer *b) {
        return (uintptr_t)shmc_buffer_address(b);
}

static inline uintptr_t end_of(const shmc_buffer *b) {
        return start_of(b) + shmc_buffer_size(b);
}

static inline bool is_guarded(const shmc_buffer *b) {
        return shmc_buffer_flags(b) & SHMC_GUARD;
}

/* The accessible bytes around a buffer that has a segment to itself. */
uint64_t slack_before(const shmc_buffer *b);
uint64_t slack_after(const shmc_buffer *b);
/* Inverts @size bytes at @offset from the buffer's start, on any device, and so undoes itself. */
void invert(shmc_buffer *b, int64_t offset, size_t size);
/* What the daemon finds now. The sentence is left out. */
struct msg_damage find_damage(shmc *c, const shmc_buffer *b);

/* Returns once the daemon has checked and given back all of the heap's memory. */
void drain_heap(shmc *c, const char *heap);
/* For a process that is about to crash on purpose, and those that it starts. */
void forbid_core_dumps(void);
