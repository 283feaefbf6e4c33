/* SPDX-License-Identifier: MIT */
#pragma once

/* Real memory cgroups of version 1, beneath the test's own. */

#include "tests/support/system.h"

/* Returns its folder. @parent is another or NULL, and @limit may be 0 for none. It skips the test
 * where none can be made. Make it before what runs in it: it is removed after those have ended. */
const char *cgroup_new(const char *parent, uint64_t limit);
void cgroup_set_limit(const char *cgroup, uint64_t limit);
/* Moves this process there, or with NULL back. What it has paid for stays behind. */
void cgroup_enter(const char *cgroup);

/* Whatever @expression starts stays in @cgroup. */
#define IN_CGROUP(cgroup, expression)                          \
        ({                                                     \
                cgroup_enter(cgroup);                          \
                __typeof__(expression) inside_ = (expression); \
                cgroup_enter(NULL);                            \
                inside_;                                       \
        })

/* The bytes that it is charged now, and the most so far. */
uint64_t cgroup_usage(const char *cgroup);
uint64_t cgroup_peak(const char *cgroup);
