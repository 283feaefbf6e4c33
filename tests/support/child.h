/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * Runs a function in a process of its own. An assertion that fails there fails the test.
 *
 *   static void consume(struct child *parent, void *argument) { ... hear(parent) ... }
 *
 *   struct child *child = child_start(consume, NULL);
 *   tell(child, token);
 *   child_join(child);
 *
 * This is a fork(), and drivers do not survive one: start children before using an accelerator.
 */

#include "tests/support/system.h"

struct child {
        pid_t pid; /* 0 once it has been waited for */
        int fd;    /* to the other process */
};

typedef void child_function(struct child *parent, void *argument);

/* A child that is still running when the test ends is killed. */
struct child *child_start(child_function *function, void *argument);
/* Skips the test without root. */
struct child *child_start_as(struct identity identity, child_function *function, void *argument);

/* Waits for the function to return. */
void child_join(struct child *child);
/* Waits for any end: the exit status, or 128 plus the signal. */
int child_wait(struct child *child);
/* Sends SIGKILL, and waits. */
void child_kill(struct child *child);

/* Messages, in either direction. Hearing waits for one, and fails if the other side has ended. */
void tell(struct child *other, const char *text);
const char *hear(struct child *other);
void tell_number(struct child *other, uint64_t number);
uint64_t hear_number(struct child *other);
/* Returns once both sides have called it. */
void meet(struct child *other);
/* For a child that has nothing left to do but be killed. */
_Noreturn void linger(void);
