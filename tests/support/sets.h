/* SPDX-License-Identifier: MIT */
#pragma once

/* The library's calls for sets, as in buffers.h, and a sample set. */

#include "tests/support/buffers.h"
#include "tests/support/child.h"

#define SHORT_SET_WAIT_USEC (10 * USEC_PER_MSEC)

#define OPEN_SET(c, name, result, ...)                                                     \
        ({                                                                                 \
                shmc_set *opened_ = NULL;                                                  \
                ASSERT_EQ(ASSERT_OK(shmc_set_open(c, name, SHMC_OPTIONS(set, __VA_ARGS__), \
                                                  &opened_)),                              \
                          result);                                                         \
                opened_;                                                                   \
        })
/* The call must give a version; a draft. */
#define OPEN_VERSION(c, name, ...) OPEN_SET(c, name, 0, __VA_ARGS__)
#define OPEN_DRAFT(c, name, ...) OPEN_SET(c, name, 1, __VA_ARGS__)

#define ASSERT_OPEN_FAILS(c, name, code, ...)                                                  \
        do {                                                                                   \
                shmc_set *output_ = UNTOUCHED_POINTER;                                         \
                ASSERT_FAILS(shmc_set_open(c, name, SHMC_OPTIONS(set, __VA_ARGS__), &output_), \
                             code, "");                                                        \
                ASSERT(output_ == UNTOUCHED_POINTER, "a failed call changed its output");      \
        } while (0)

/* Replaces a set with the sample, and returns the version's number. */
#define PUBLISH(c, name, seed, ...) \
        commit_and_close(           \
                build_sample(OPEN_DRAFT(c, name, .flags = SHMC_REPLACE, __VA_ARGS__), seed))

/* The same through SHMC_BUILD, which must give a draft. */
#define BUILD(c, name, seed, ...) \
        commit_and_close(build_sample(OPEN_DRAFT(c, name, .flags = SHMC_BUILD, __VA_ARGS__), seed))

#define SAMPLE_BUFFERS 2
#define SAMPLE_META "{\"dtype\":\"U8\",\"shape\":[70001]}"

shmc_buffer *set_alloc(shmc_set *draft, uint64_t size);
/* A buffer that fill() has filled, and an entry for all of it. */
shmc_buffer *add_filled(shmc_set *draft, const char *key, uint64_t size, uint64_t seed,
                        const char *meta);
/* The buffer of an entry that must exist. */
shmc_buffer *buffer_of(shmc_set *s, const char *key);
uint64_t commit_and_close(shmc_set *draft);

/* "weight" and "bias" have a buffer each, and "weight/tail" overlaps the first. Returns @draft. */
shmc_set *build_sample(shmc_set *draft, uint64_t seed);
void assert_sample(shmc_set *s, uint64_t seed);
/* The newest version is the sample. Returns its number. */
uint64_t assert_newest(shmc *c, const char *heap, const char *name, uint64_t seed);

/* How many rows of the daemon's listing are in a PROTO_VERSION_* state. */
size_t count_versions(shmc *c, const char *heap, uint32_t state);

/* The child says this just before a call that waits, and the parent lets that call begin. */
void announce_wait(struct child *parent);
void let_wait(struct child *child, shmc *c);
