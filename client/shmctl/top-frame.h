/* SPDX-License-Identifier: MIT */

/* One update of top: the figures that top.c gathers, and their layout. */

#pragma once

#include "client/shmctl/shares.h"

struct top {
        struct shmctl *ctl;
        struct snapshot now, before;
        struct shares shares;
        uint64_t shares_found, shares_due; /* on CLOCK_MONOTONIC */
        uint64_t delay_usec;
        struct error problem; /* why the above is out of date, if its code is set */
};

int top_print_frame(const struct top *top, FILE *file, struct terminal_size size);
