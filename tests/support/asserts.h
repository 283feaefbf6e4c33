/* SPDX-License-Identifier: MIT */
#pragma once

/* Assertions that work in threads and children too. Unlike Check's, they cost nothing if true. */

#include <inttypes.h>
#include <string.h>

#include "client/shmclient.h"
#include "tests/support/suite.h"

#define ASSERT(condition, ...)                     \
        do {                                       \
                if (!(condition))                  \
                        ck_abort_msg(__VA_ARGS__); \
        } while (0)

#define ASSERT_EQ(actual, expected)                                                               \
        do {                                                                                      \
                int64_t actual_ = (int64_t)(actual), expected_ = (int64_t)(expected);             \
                ASSERT(actual_ == expected_, "%s is %" PRId64 ", not %" PRId64, #actual, actual_, \
                       expected_);                                                                \
        } while (0)

#define ASSERT_CONTAINS(text, part)                                                    \
        do {                                                                           \
                const char *text_ = (text), *part_ = (part);                           \
                ASSERT(strstr(text_, part_), "\"%s\" is not in \"%s\"", part_, text_); \
        } while (0)

/* A system call. Evaluates to its result. */
#define ASSERT_SYS(call)                                                \
        ({                                                              \
                __typeof__(call) result_ = (call);                      \
                ASSERT(result_ >= 0, "%s: %s", #call, strerror(errno)); \
                result_;                                                \
        })

/* A call into the library. Evaluates to its result. */
#define ASSERT_OK(call) assert_ok(call, #call, __FILE__, __LINE__)

/* The call gives @code, a negative errno, and a sentence that has @words in it ("" for any). */
#define ASSERT_FAILS(call, code, words)                                                     \
        do {                                                                                \
                int result_ = (call);                                                       \
                const char *sentence_ = shmc_last_error();                                  \
                ASSERT(result_ == (code) && *sentence_ && strstr(sentence_, words),         \
                       "%s gave %s \"%s\", not %s with \"%s\"", #call, errno_name(result_), \
                       result_ < 0 ? sentence_ : "", errno_name(code), words);              \
        } while (0)

static inline const char *errno_name(int result) {
        return result >= 0 ? "success" : strerrorname_np(-result) ?: "an unknown errno";
}

static inline int assert_ok(int result, const char *call, const char *file, int line) {
        if (result < 0)
                _ck_assert_failed(file, line, call, "%s gave %s: %s", call, errno_name(result),
                                  shmc_last_error());
        return result;
}
