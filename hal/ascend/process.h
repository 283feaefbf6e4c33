/* SPDX-License-Identifier: MIT */

/* Tells a process from a later one with the same pid. */

#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct ascend_process {
        pid_t pid;
        bool identified; /* false if /proc hides it; then the rest is zero */
        bool forked;     /* it has not called exec() since fork() */
        uint64_t start_ticks;
};

struct ascend_process ascend_process_identify(pid_t pid);
/* Both answer false when in doubt. */
bool ascend_process_is_same(const struct ascend_process *a, const struct ascend_process *b);
bool ascend_process_is_gone(const struct ascend_process *process);
