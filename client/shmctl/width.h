/* SPDX-License-Identifier: MIT */

/* Text, by the columns that it takes on a terminal. */

#pragma once

#include "base/util.h"

/* Adds the width of the first character of @text to *@width, and returns its length. */
size_t measure_character(const char *text, size_t *width);
/* The width of the first @length bytes, or of all if there are fewer. */
size_t measure_text(const char *text, size_t length);

/* Copies @text, with \xNN for each byte that the locale cannot show, and returns the length. With a
 * @copy of NULL it only counts. */
size_t escape_unshowable(char *copy, const char *text);

/* How many bytes go on a line of @limit columns. It ends after the last of the first kind of
 * @breaks that it has, and else where it is full. @breaks ends with NULL. */
size_t first_line_length(const char *text, size_t limit, const char *const breaks[]);

/* Ends the current line, of which @column are taken, with @text. What does not fit the terminal
 * goes on further lines, after @indent blanks. */
void print_wrapped(size_t column, size_t indent, const char *text);
