/* SPDX-License-Identifier: MIT */
#pragma once

/* A child in namespaces of its own. */

#include <sched.h>

#include "tests/isolation/users.h"

struct container {
        struct identity identity; /* as the daemon sees it */
        int namespaces;
        const char *folder; /* with a mount namespace, all that it sees, as /shmd */
        child_function *function;
        void *argument;
};

/* Skips the test where they cannot be made. */
struct child *start_container(struct container container);
