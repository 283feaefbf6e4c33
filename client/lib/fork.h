/* SPDX-License-Identifier: MIT */
#pragma once

/* Telling a forked child from its parent. */

#include "client/lib/connection.h"

/* Differs in a child from what it was in any ancestor, even if fork() itself was bypassed. */
unsigned fork_generation(void);
/* Once, before the first connection; and first thing in a child. */
void fork_set_up_generations(void);
void fork_start_generation(void);

/* Covers the process-wide lists, and is held across fork(). Never take it inside a connection's. */
void process_lock(void);
void process_unlock(void);

/* atfork.c. A child closes the sockets of watched connections, and holds their host memory. */
int fork_watch(shmc *c);
void fork_unwatch(shmc *c);
