/* SPDX-License-Identifier: MIT */
#pragma once

/* Keeping a forked child away from its parent's connections. */

#include "client/connection.h"

/* Differs in a child from what it was in any ancestor, even if fork() itself was bypassed. */
unsigned fork_generation(void);

/* Covers the process-wide lists, and is held across fork(). Never take it inside a connection's. */
void process_lock(void);
void process_unlock(void);

/* A child closes the sockets of watched connections. */
int fork_watch(shmc *c);
void fork_unwatch(shmc *c);
