/* SPDX-License-Identifier: MIT */

/* A bar with rate and time left, on standard error if that is a terminal. */

#pragma once

#include "base/util.h"

struct progress {
        const char *activity;
        uint64_t total, start_usec;
        bool is_shown;
};

void progress_start(struct progress *progress, const char *activity, uint64_t total);
void progress_update(const struct progress *progress, uint64_t done);
/* Takes the bar off the screen. */
void progress_done(struct progress *progress);
