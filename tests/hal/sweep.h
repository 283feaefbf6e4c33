/* SPDX-License-Identifier: MIT */
#pragma once

/* Fails each driver call in turn. The simulator tells which calls there are, so none is missed. */

#include "tests/support/harness.h"

#define SWEEP_CODE "4242"

/* The lists are of calls, with spaces between them. */
struct sweep {
        struct daemon *daemon; /* not started */
        const char *device;
        const char *rules_variable;
        const char
                *freeing; /* nobody waits for these, and if they fail the driver keeps its object */
        const char *optional;           /* work goes on without these */
        const char *sometimes_optional; /* and without some uses of these */
        const char *listing;  /* for the free memory; listings can do with the last answer */
        const char *codeless; /* these return a value instead of a code */
};

/* Each checks that the client is told the call and its code, that service goes on, and that nothing
 * leaks. Returns how many failures it tried. */
unsigned sweep_serving(struct sweep sweep);
unsigned sweep_starting(struct sweep sweep);

bool call_is_among(const char *call, const char *list);
/* Steps through the output of SIMCTL("calls"). */
bool next_call(const char **list, const char **ret_name, unsigned long *ret_count);
