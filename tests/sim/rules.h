/* SPDX-License-Identifier: MIT */
#pragma once

/* Calls that fail or stall on request. All of these need the lock. */

#include "base/error.h"

/* @process is the id of the only process that the rule is for, or 0. */
int sim_rule_add(const char *text, bool stall, uint64_t process, struct error *error);
void sim_rules_add_from_environment(void);

/* Counts a call that concerns @device (-1 for none) and obeys the rules. The lock is let go during
 * a stall. Returns the code to fail with, which is @default_code unless the rule has one, or 0. */
int sim_rules_apply(const char *call, int64_t device, int default_code);
/* The same for a call that concerns several, with a bit for each. */
int sim_rules_apply_to_all(const char *call, uint64_t devices, int default_code);

/* A short sleep between two looks at the state. */
void sim_pause(void);
