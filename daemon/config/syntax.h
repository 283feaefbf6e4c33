/* SPDX-License-Identifier: MIT */

/* The form of a configuration file: lines, comments, quotes, headers and assignments. */

#pragma once

#include <stdio.h>

#include "base/error.h"

#define BLANKS " \t\r\n\f\v"

/* "[NAME VALUE]" or "NAME=VALUE". Both are trimmed and unquoted, and lie in @text. */
struct config_line {
        unsigned number; /* starts as 0; after a failure, that of the line at fault */
        bool is_header;
        const char *name, *value;
        char text[4096];
};

/* Passes over empty lines and comments. Returns 1, or 0 at the end of the file. */
int config_next_line(FILE *file, struct config_line *line, struct error *error);
