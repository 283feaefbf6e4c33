/* SPDX-License-Identifier: MIT */
#pragma once

/* A failure on its way to a person: an errno and a sentence with cause, numbers and remedy. */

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
