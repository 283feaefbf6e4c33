/* SPDX-License-Identifier: MIT */
#pragma once

/* The form of a configuration file: lines, comments, quotes, headers and assignments. */

#include <stdio.h>

#include "base/error.h"

#define BLANKS " \t\r\n"

/* Both get their strings trimmed and unquoted. A failure ends the file. */
struct config_handlers {
        int (*section)(void *userdata, const char *kind, const char *argument);
        int (*assignment)(void *userdata, const char *key, const char *value);
};

/* Keeps *@line at the line that is being handled, or that failed. */
int config_scan(FILE *file, const struct config_handlers *handlers, void *userdata, unsigned *line,
                struct error *error);
