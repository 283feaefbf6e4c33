/* SPDX-License-Identifier: MIT */
#pragma once

/* Commits that wait for their group, each in a thread, and the descriptors of watched sets. */

#include <pthread.h>

#include "tests/support/sets.h"

struct commit {
        shmc_set *draft;
        pthread_t thread;
        int result;
        char sentence[ERROR_TEXT_MAX];
};

/* A draft of the sample, in group "step". */
#define MEMBER(c, name, size, seed, ...)                                         \
        build_sample(OPEN_DRAFT(c, name, .flags = SHMC_REPLACE, .group = "step", \
                                .group_size = size, __VA_ARGS__),                \
                     seed)

struct commit *commit_start(shmc_set *draft);
/* Likewise, and returns once the daemon has the request. @c is the draft's connection. */
struct commit *commit_start_waiting(shmc_set *draft, shmc *c);
/* Waits for the result. */
int commit_join(struct commit *commit);
/* Commits all @n at once, which must succeed, and returns the number that all have got. */
uint64_t commit_together(shmc_set *const drafts[], size_t n);

/* Whether it is readable now. */
bool fd_is_readable(int fd);
