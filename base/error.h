/* SPDX-License-Identifier: MIT */

/* A failure to report: an errno, and a sentence with the cause, the numbers and the remedy. */

#pragma once

#include "base/util.h"

#define ERROR_TEXT_MAX 1024

struct error {
        int code; /* negative errno */
        char text[ERROR_TEXT_MAX];
};

/* Control characters and malformed UTF-8 in the result become '?'. %m describes @code. */
void error_format(struct error *error, int code, const char *format, ...) PRINTF(3, 4);

/* Records a failure and evaluates to @code, a negative errno. */
#define fail(error, code, ...)                           \
        ({                                               \
                int code_ = (code);                      \
                error_format(error, code_, __VA_ARGS__); \
                code_;                                   \
        })

#define fail_errno(error, ...) fail(error, negative_errno(), __VA_ARGS__)
#define fail_oom(error) fail(error, -ENOMEM, "out of memory for bookkeeping")
