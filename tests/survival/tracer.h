/* SPDX-License-Identifier: MIT */
#pragma once

/* Takes the front end from step to step: each entry to a system call, and each return from one. */

#include "tests/survival/rig.h"

struct tracer {
        struct daemon *daemon;
        uint64_t call; /* the system call that it was last seen in */
        bool is_stopped;
};

/* It is traced until it is killed. Skips the test where that is not allowed. */
struct tracer tracer_seize(struct daemon *d);
/* False if the daemon idles instead, once @client, if there is one, has something to say. */
bool tracer_advance(struct tracer *tracer, const struct child *client);
