/* SPDX-License-Identifier: MIT */

/* Formats the sentence of a failure. */

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/utf8.h"

void error_format(struct error *error, int code, const char *format, ...) {
        char text[ERROR_TEXT_MAX]; /* an argument may be error->text itself */
        va_list arguments;

        va_start(arguments, format);
        errno = -code;
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);

        text_sanitize(text);
        memcpy(error->text, text, strlen(text) + 1);
        error->code = code;
}
