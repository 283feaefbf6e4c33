/* SPDX-License-Identifier: MIT */
#pragma once

/* What the tests of this folder share. */

#include "tests/support/harness.h"

/* Tests with .n_loops = N_DEVICES run on host, and on a simulated card. */
#define N_DEVICES 2

/* A split daemon whose default device is the one for loop @i. It has not been started. */
struct daemon *daemon_for_device(int i, const char *config);
/* Replaces its configuration, except for the default device. */
void configure(const struct daemon *d, const char *config);
/* Has the front end reload, and returns when it has tried. */
void hang_up(shmc *c);
/* After SIGHUP has been handled: waits until the files have been read, or the front end is gone. */
void wait_for_loading(pid_t front);
/* Starts the front end without waiting until it is ready. */
void spawn_front(struct daemon *d);
/* Starts the keeper alone, and returns as daemon_try_start(). */
int try_start_keeper(struct daemon *d);
/* Whether hear() would return at once. */
bool has_spoken(const struct child *child);
/* Whether both roles have run out of work. */
bool daemon_is_idle(const struct daemon *d);

/* The descriptors of the keeper whose link in /proc has @part in it, and the path of one. */
size_t find_kept(const struct daemon *d, const char *part, const char **ret_path);
/* Waits until neither role has a segment, or any client but @n_clients. No heap may have one. */
void assert_nothing_is_left(const struct daemon *d, shmc *c, size_t n_clients);

/* For a test that is the front end itself. The call skips events, and returns as raw_call(). */
struct packet *request_for_keeper(struct raw *raw, uint16_t type);
int call_keeper(struct raw *raw, struct packet *request);

/* Adds and removes SHMC_BATCH_MAX buffers, which lengthens the saved state. */
int churn(shmc *c, const char *heap);

/* A heap of buffers with long labels, which make compaction take several turns. */
struct ballast *ballast_new(shmc *c);
/* Replaces the oldest few, so that their ids lie among those of other buffers. */
int ballast_turn(struct ballast *ballast);
/* Checks that all are there, and removes them with their heap. */
void ballast_free(struct ballast *ballast);

/* Whether $SHMD_TEST_THOROUGH asks for the steps that are otherwise only sampled. */
bool is_thorough(void);
/* The number in that variable of the environment, or else @usual. */
uint64_t setting(const char *name, uint64_t usual);
/* Adds a line to a log that is shown if the test fails. */
void note(const char *template, ...) PRINTF(1, 2);
