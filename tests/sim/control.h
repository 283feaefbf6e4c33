/* SPDX-License-Identifier: MIT */
#pragma once

/* The frame of a simulator's control program, and the commands that all of them have. */

#include "base/util.h"

enum {
        SIM_EXIT_YES = 0,
        SIM_EXIT_NO = 1,
        SIM_EXIT_USAGE = 2,
};

struct sim_command {
        const char *name;
        const char *synopsis;
        int min_arguments, max_arguments;
        /* Runs with the lock held. @arguments ends with NULL. Returns the exit status. */
        int (*run)(char **arguments);
};

/* @commands are the vendor's own, and end with one that has no name. */
int sim_control_main(int argc, char **argv, const struct sim_command *commands);

/* Decimal, or hexadecimal after 0x. Exits on anything else. */
uint64_t sim_control_number(const char *text);
