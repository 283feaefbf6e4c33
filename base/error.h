/* SPDX-License-Identifier: MIT */

/* A failure to report: an errno, and a sentence with the cause, the numbers and the remedy. */

#pragma once

#include "base/util.h"

#define ERROR_TEXT_MAX 1024

#define ERROR_MARKS_MAX 8
#define ERROR_MARK "\x1f"

struct error {
        int code;                                 /* negative errno */
        uint16_t n_marks, marks[ERROR_MARKS_MAX]; /* where each name starts and ends */
        char text[ERROR_TEXT_MAX];
};

/* Control characters and malformed UTF-8 in the result become '?'. %m describes @code.
 * @format has `backquotes` around each name from shmclient.h, so that a binding can give its own.
 * They become marks, and are not in the text. */
void error_format(struct error *error, int code, const char *format, ...) PRINTF(3, 4);
/* Appends the text of @more. Unlike "%s", this keeps the marks of both. */
void error_join(struct error *error, const struct error *more);
/* The text, with ERROR_MARK at each mark. */
void error_copy_marked(const struct error *error, char ret[ERROR_TEXT_MAX + ERROR_MARKS_MAX]);

#define error_append(target, ...)                                  \
        ({                                                         \
                struct error more_;                                \
                error_format(&more_, (target)->code, __VA_ARGS__); \
                error_join(target, &more_);                        \
        })

/* Records a failure and evaluates to @code, a negative errno. */
#define fail(error, code, ...)                           \
        ({                                               \
                int code_ = (code);                      \
                error_format(error, code_, __VA_ARGS__); \
                code_;                                   \
        })

#define fail_errno(error, ...) fail(error, negative_errno(), __VA_ARGS__)
#define fail_oom(error) fail(error, -ENOMEM, "out of memory for bookkeeping")
