/* SPDX-License-Identifier: MIT */

/* Our record of one of the driver's whitelists, which can be neither read nor shortened. */

#pragma once

#include "base/error.h"
#include "hal/ascend/process.h"

/* The length of the shortest whitelists known, those of old drivers. */
#define ASCEND_WHITELIST_MIN 31

struct ascend_whitelist {
        struct ascend_process *processes; /* those that have exited drop out now and then */
        size_t n_processes;
        size_t n_allocated;
        uint64_t n_admitted; /* ever */
};

void ascend_whitelist_deinit(struct ascend_whitelist *whitelist);
bool ascend_whitelist_contains(const struct ascend_whitelist *whitelist,
                               const struct ascend_process *process);
bool ascend_whitelist_all_exited(const struct ascend_whitelist *whitelist);

/* Makes sure that the next ascend_whitelist_add() has room. */
int ascend_whitelist_reserve(struct ascend_whitelist *whitelist, struct error *error);
void ascend_whitelist_add(struct ascend_whitelist *whitelist, const struct ascend_process *process);

/* Whether @status, from a call that adds to the whitelist, can mean that it is full. */
bool ascend_whitelist_overflowed(const struct ascend_whitelist *whitelist, int32_t status);
/* Explains that, after the driver's own words in @error. */
int ascend_whitelist_fail_full(const struct ascend_whitelist *whitelist, struct error *error);
