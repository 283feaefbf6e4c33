/* SPDX-License-Identifier: MIT */

/* The lock for process-wide state, and telling a forked child from its parent. */
#pragma once

#include <pthread.h>

/* Covers the process-wide lists, and is held across fork(). Never take it inside a connection's. */
extern pthread_mutex_t process_lock;

/* Differs in a child from what it was in any ancestor, even if fork() itself was bypassed. */
unsigned fork_generation(void);
/* Once, before the first connection. */
void fork_set_up_generations(void);
/* First thing in a child. */
void fork_start_generation(void);
