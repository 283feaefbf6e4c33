/* SPDX-License-Identifier: MIT */

/* Formats the sentence of a failure. */

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/utf8.h"

static size_t count_marks(const char *text) {
        size_t n = 0;

        for (; (text = strchr(text, *ERROR_MARK)); text++)
                n++;
        return n;
}

/* If an argument has brought a mark too, all are left as the control characters that they are. */
static void take_marks(struct error *error, const char *format, char *text) {
        error->n_marks = 0;
        if (count_marks(text) > min_u64(count_marks(format), ERROR_MARKS_MAX))
                return;
        for (char *mark; (mark = strchr(text, *ERROR_MARK));) {
                error->marks[error->n_marks++] = (uint16_t)(mark - text);
                memmove(mark, mark + 1, strlen(mark));
        }
}

/* A user's text may have backquotes, so the format's are replaced before it is filled in. */
static void copy_with_marks(const char *format, char ret[ERROR_TEXT_MAX]) {
        snprintf(ret, ERROR_TEXT_MAX, "%s", format);
        for (char *quote = ret; (quote = strchr(quote, '`'));)
                *quote = *ERROR_MARK;
}

#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* the callers' formats are checked */

void error_format(struct error *error, int code, const char *format, ...) {
        char text[ERROR_TEXT_MAX]; /* an argument may be error->text itself */
        char marked[ERROR_TEXT_MAX];
        va_list arguments;

        copy_with_marks(format, marked);
        va_start(arguments, format);
        errno = -code;
        vsnprintf(text, sizeof(text), marked, arguments);
        va_end(arguments);

        take_marks(error, marked, text);
        text_sanitize(text);
        memcpy(error->text, text, strlen(text) + 1);
        error->code = code;
}

void error_join(struct error *error, const struct error *more) {
        size_t length = strlen(error->text);

        for (size_t i = 0; i < more->n_marks && error->n_marks < ERROR_MARKS_MAX; i++)
                error->marks[error->n_marks++] = (uint16_t)(length + more->marks[i]);
        snprintf(error->text + length, ERROR_TEXT_MAX - length, "%.*s",
                 (int)(ERROR_TEXT_MAX - 1 - length), more->text);
        text_sanitize(error->text); /* the cut may have split a character */
}

void error_copy_marked(const struct error *error, char ret[ERROR_TEXT_MAX + ERROR_MARKS_MAX]) {
        size_t at = 0, n = 0;

        do {
                for (; n < error->n_marks && error->marks[n] == at; n++)
                        *ret++ = *ERROR_MARK;
        } while ((*ret++ = error->text[at++]));
}
