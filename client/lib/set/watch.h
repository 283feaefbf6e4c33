/* SPDX-License-Identifier: MIT */

/* Having the daemon tell of a set's newer versions, through a descriptor. */
#pragma once

#include "client/lib/link/signal.h"

struct set_watcher {
        struct signal_fd signal;
        uint64_t id;     /* 0 until the daemon has one; atomic */
        uint64_t epoch;  /* in which it got it */
        uint64_t number; /* that it was last told */
};

/* Starts it, or brings it up to date. Of @wanted, this fills in the id and wants_fd. */
int watcher_update(shmc *c, struct set_watcher *watch, struct msg_watch *wanted,
                   struct error *error);
void watcher_end(shmc *c, struct set_watcher *watch);
