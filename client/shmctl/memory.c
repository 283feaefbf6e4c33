/* SPDX-License-Identifier: MIT */

/* Allocations that end shmctl if they fail. */

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "client/shmctl/memory.h"

void *or_exit(void *allocated) {
        if (allocated)
                return allocated;
        fputs("shmctl: out of memory for bookkeeping\n", stderr);
        exit(EXIT_FAILURE);
}

char *xasprintf(const char *format, ...) {
        va_list arguments;
        char *text;
        int r;

        va_start(arguments, format);
        r = vasprintf(&text, format, arguments);
        va_end(arguments);
        return or_exit(r < 0 ? NULL : text);
}

void text_append(char **text, const char *separator, const char *item) {
        CLEANUP_FREE char *old = *text;

        *text = xasprintf("%s%s%s", old ?: "", text_is_empty(old) ? "" : separator, item);
}
