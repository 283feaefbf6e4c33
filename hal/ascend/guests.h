/* SPDX-License-Identifier: MIT */
#pragma once

/* Our record of one of the driver's whitelists, which can be neither read nor shortened. */

#include "base/error.h"
#include "hal/ascend/process.h"

/* The length of the shortest whitelists known, those of old drivers. */
#define ASCEND_WHITELIST_MIN 31

struct ascend_guests {
        struct ascend_process *processes; /* those that have exited drop out now and then */
        size_t n_processes;
        size_t n_allocated;
        uint64_t n_admitted; /* ever */
};

void ascend_guests_deinit(struct ascend_guests *guests);
bool ascend_guests_contain(const struct ascend_guests *guests,
                           const struct ascend_process *process);
bool ascend_guests_are_gone(const struct ascend_guests *guests);

/* Makes sure that the next ascend_guests_add() has room. */
int ascend_guests_reserve(struct ascend_guests *guests, struct error *error);
void ascend_guests_add(struct ascend_guests *guests, const struct ascend_process *process);

/* Whether @status, from a call that adds to the whitelist, can mean that it is full. */
bool ascend_guests_overflowed(const struct ascend_guests *guests, int32_t status);
/* Explains that, after the driver's own words in @error. */
int ascend_guests_fail_full(const struct ascend_guests *guests, struct error *error);
