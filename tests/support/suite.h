/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * Tests on Check. The harness supplies main(). Each file is a suite and each test a case, so
 * CK_RUN_SUITE=fork or CK_RUN_CASE=NAME picks some.
 *
 *   TEST(sizes_round_up) { ... }
 *   TEST(every_model_works, .n_loops = N_SIM_MODELS) { ... sim_models[_i] ... }
 *   TEST(threads_share_a_connection, .tags = "threads") { ... }
 *
 * Every test has a process and a folder of its own. Whatever it starts is ended afterwards. If it
 * fails, the *.log files in its folder are printed.
 */

#include "base/clock.h"
#include "base/error.h"

/* Check has an outdated macro of the same name as ours. */
#pragma push_macro("fail")
#undef fail
#include <check.h>
#pragma pop_macro("fail")

struct test {
        const TTest *const *check;
        int n_loops;          /* runs with _i from 0 to n_loops - 1 */
        const char *tags;     /* "threads" for a test that starts any */
        unsigned timeout_sec; /* 60 by default */
        struct test *next;
};

#define TEST(name, ...)                                                      \
        static const TTest *name; /* NOLINT */                               \
        __attribute__((constructor)) static void name##_register(void) {     \
                static struct test test = { .check = &(name), __VA_ARGS__ }; \
                test_register(&test);                                        \
        }                                                                    \
        START_TEST(name)

void test_register(struct test *test);
/* For a program with a main() of its own. It executes the program once more, see sim.h. */
int test_main(char *argv[]);
/* Before that: runs every test with _i = 0 alone. */
void test_disable_loops(void);

/* Ends the test without failing it, and prints why. */
_Noreturn void test_skip(const char *reason);
void test_needs_root(void);
/* Calls @function when the test has ended without a failure; the last one added comes first. */
void test_defer(void (*function)(void *), void *argument);

/* Folders that every user can enter: this test's, and one that all tests of the program share. */
const char *test_folder(void);
const char *test_shared_folder(void);

/* Zeroed memory and formatted text that last until the test ends. */
void *test_alloc(size_t size);
char *format(const char *template, ...) PRINTF(1, 2);

/* The next number below @bound from the seeded generator at @state. */
uint64_t random_below(uint64_t *state, uint64_t bound);
/* $SHMD_TEST_SEED, or else @usual. */
uint64_t test_seed(uint64_t usual);

/* Bounds every wait. It is only ever reached by a test that fails. */
#define PATIENCE_USEC (20 * USEC_PER_SEC)

#define WAIT_UNTIL(condition)                             \
        for (uint64_t start_ = now_usec(); !(condition);) \
                if (!wait_a_little(start_))               \
        ck_abort_msg("waited in vain for %s", #condition)

bool wait_a_little(uint64_t start);
void wait_for_fd(int fd, short events);
