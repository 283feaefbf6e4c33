/* SPDX-License-Identifier: MIT */
#pragma once

/* The library's calls, for where they must succeed. Options follow as designated initializers. */

#include "client/lib/inspect.h"
#include "tests/support/asserts.h"

#define ALLOC(c, size, ...)                                                                    \
        ({                                                                                     \
                shmc_buffer *allocated_ = NULL;                                                \
                ASSERT_OK(shmc_alloc(c, size, SHMC_OPTIONS(alloc, __VA_ARGS__), &allocated_)); \
                allocated_;                                                                    \
        })

DEFINE_CLEANUP(shmc_buffer *, shmc_release)

/* Declares @name, which is released at the end of the block. */
#define HELD(name) CLEANUP(shmc_releasep) __attribute__((unused)) shmc_buffer *name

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

#define CREATE_HEAP(c, name, ...) \
        ASSERT_OK(shmc_heap_create(c, name, SHMC_OPTIONS(heap, __VA_ARGS__)))

/* The call fails as in ASSERT_FAILS(), and leaves its output alone. */
#define ASSERT_ALLOC_FAILS(c, size, code, words, ...)                                           \
        ASSERT_NO_BUFFER(shmc_alloc(c, size, SHMC_OPTIONS(alloc, __VA_ARGS__), &output_), code, \
                         words)
#define ASSERT_IMPORT_FAILS(c, token, code, words, ...)                                            \
        ASSERT_NO_BUFFER(shmc_import(c, token, SHMC_OPTIONS(import, __VA_ARGS__), &output_), code, \
                         words)
#define ASSERT_EXPORT_FAILS(b, code, words, ...)                                               \
        do {                                                                                   \
                char output_[SHMC_TOKEN_MAX] = "untouched";                                    \
                ASSERT_FAILS(shmc_export(b, SHMC_OPTIONS(export, __VA_ARGS__), output_), code, \
                             words);                                                           \
                ASSERT(strcmp(output_, "untouched") == 0, "a failed call changed its output"); \
        } while (0)

#define UNTOUCHED_POINTER ((void *)8)
#define ASSERT_NO_BUFFER(call, code, words)                                               \
        do {                                                                              \
                shmc_buffer *output_ = UNTOUCHED_POINTER;                                 \
                ASSERT_FAILS(call, code, words);                                          \
                ASSERT(output_ == UNTOUCHED_POINTER, "a failed call changed its output"); \
        } while (0)

struct shmc_heap_info heap_info(shmc *c, const char *heap);
/* As the daemon lists it, once it is ready or has failed. The name is NULL if there is none. */
struct msg_device device_info(shmc *c, const char *name);
struct msg_status daemon_status(shmc *c);

/* Contents that depend on @seed and on the offset, on any device. Seed 0 is all zero. */
void fill(shmc_buffer *b, uint64_t seed);
bool is_filled(shmc_buffer *b, uint64_t seed);

#define ASSERT_FILLED(b, seed) ASSERT(is_filled(b, seed), "%s lacks the contents %s", #b, #seed)
