/* SPDX-License-Identifier: MIT */
#pragma once

/* Processes as a kernel driver knows them: by their pid in the initial namespace. All of these need
 * the lock. */

#include "base/util.h"

void sim_identify_self(void);
int32_t sim_own_pid(void);
/* When this process started, rounded down to a clock tick, on the clock of sim_now(). */
uint64_t sim_own_start(void);
/* Nanoseconds since boot. */
uint64_t sim_now(void);

/* A process with a /proc of its own cannot learn its outer pid. Whoever names it to the driver
 * calls this, to leave it a note. */
void sim_introduce(int32_t pid);
