/* SPDX-License-Identifier: MIT */
#pragma once

/* The library's calls, for where they must succeed. Options follow as designated initializers. */

#include "tests/support/asserts.h"

#define ALLOC(c, size, ...)                                                                    \
        ({                                                                                     \
                shmc_buffer *allocated_ = NULL;                                                \
                ASSERT_OK(shmc_alloc(c, size, SHMC_OPTIONS(alloc, __VA_ARGS__), &allocated_)); \
                allocated_;                                                                    \
        })

/* The token lasts until the test ends. */
#define EXPORT(b, ...)                                                                   \
        ({                                                                               \
                char *exported_ = test_alloc(SHMC_TOKEN_MAX);                            \
                ASSERT_OK(shmc_export(b, SHMC_OPTIONS(export, __VA_ARGS__), exported_)); \
                exported_;                                                               \
        })

#define IMPORT(c, token, ...)                                                                    \
        ({                                                                                       \
                shmc_buffer *imported_ = NULL;                                                   \
                ASSERT_OK(shmc_import(c, token, SHMC_OPTIONS(import, __VA_ARGS__), &imported_)); \
                imported_;                                                                       \
        })

/* To $SHMD_SOCKET, unless the options say otherwise. */
#define CONNECT(...)                                                                      \
        ({                                                                                \
                shmc *connected_ = NULL;                                                  \
                ASSERT_OK(shmc_connect(SHMC_OPTIONS(connect, __VA_ARGS__), &connected_)); \
                connected_;                                                               \
        })

struct shmc_heap_info heap_info(shmc *c, const char *heap);

/* Contents that depend on @seed and on the offset, on any device. Seed 0 is all zero. */
void fill(shmc_buffer *b, uint64_t seed);
bool is_filled(shmc_buffer *b, uint64_t seed);

#define ASSERT_FILLED(b, seed) ASSERT(is_filled(b, seed), "%s lacks the contents %s", #b, #seed)
