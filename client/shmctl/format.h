/* SPDX-License-Identifier: MIT */

/* Values as people read them, and what the terminal can show. */

#pragma once

#include <limits.h>

#include "base/text.h"

#define COLOR_HEADING "\033[4m"
#define COLOR_GOOD "\033[32m"
#define COLOR_WARNING "\033[33m"
#define COLOR_BAD "\033[1;31m"
#define COLOR_END "\033[0m"

/* Returned by value, so that format_...().text lasts to the end of the statement. */
struct word {
        char text[64];
};

struct bar_symbols {
        const char *used, *reserved, *left;
};

struct terminal_size {
        size_t width, height;
};

/* Whether standard output is a terminal that knows escape sequences. */
bool terminal_is_capable(void);
/* @code, a COLOR_*, if colours are on; else "". */
const char *color(const char *code);
bool terminal_has_unicode(void);
/* 80 by 24 if @fd does not tell. */
struct terminal_size terminal_size(int fd);
/* What standard output must fit: $COLUMNS, or the window. SIZE_MAX if there is neither. */
size_t terminal_width(void);

/* snprintf(), but the result is printable. Returns @text. */
const char *format_into(char *text, size_t size, const char *format, ...) PRINTF(3, 4);
/* The result lasts to the end of the enclosing block. */
#define SENTENCE(...) format_into((char[PATH_MAX]){}, PATH_MAX, __VA_ARGS__)

struct word format_word(const char *format, ...) PRINTF(1, 2);
struct word format_number(uint64_t n);
/* "512B", "4K", "1.5G": narrow enough for a table, and accepted back as an argument. */
struct word format_bytes(uint64_t bytes);
/* The two largest units: "3d 4h", "5min 12s". */
struct word format_duration(uint64_t usec);
/* The largest unit alone: "3d", "5min". */
struct word format_age(uint64_t usec);
/* The name, or the number if there is none. */
struct word format_user(uint32_t uid);
struct word format_group(uint32_t gid);
struct bar_symbols bar_symbols(void);
/* Of @limit: what is in use, what else is reserved, and what is left. */
struct word format_bar(uint64_t used, uint64_t reserved, uint64_t limit);
/* Names format_bar()'s three symbols. */
struct word format_bar_key(void);
