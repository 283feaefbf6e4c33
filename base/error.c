/* SPDX-License-Identifier: MIT */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

void error_format(struct error *error, int code, const char *format, ...) {
        char text[ERROR_TEXT_MAX]; /* an argument may be error->text itself */
        va_list arguments;

        va_start(arguments, format);
        errno = -code;
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);

        text_sanitize(text);
        text_copy(error->text, sizeof(error->text), text);
        error->code = code;
}
