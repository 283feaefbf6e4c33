/* SPDX-License-Identifier: MIT */

/* Times and deadlines, in microseconds on CLOCK_MONOTONIC. */

#pragma once

#include <time.h>

#include "base/util.h"

#define USEC_PER_MSEC UINT64_C(1000)
#define USEC_PER_SEC UINT64_C(1000000)
#define NEVER UINT64_MAX

static inline uint64_t clock_nsec(clockid_t clock) {
        struct timespec time;

        clock_gettime(clock, &time);
        return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static inline uint64_t now_usec(void) {
        return clock_nsec(CLOCK_MONOTONIC) / 1000;
}

/* How long it is from @now until @deadline, or 0 if that has passed. */
static inline uint64_t usec_until(uint64_t deadline, uint64_t now) {
        return deadline > now ? deadline - now : 0;
}

static inline struct timespec usec_to_timespec(uint64_t usec) {
        return (struct timespec){ .tv_sec = (time_t)(usec / USEC_PER_SEC),
                                  .tv_nsec = (long)(usec % USEC_PER_SEC * 1000) };
}
