/* SPDX-License-Identifier: MIT */

/* Strings, and numbers as people write and read them. */

#pragma once

#include "base/error.h"
#include "base/utf8.h"

/* Copies as much as fits, and always terminates. Returns whether all of it did. */
bool text_copy(char *destination, size_t size, const char *source);

/* What follows @heading on the first line of @text that starts with it, or "". */
const char *text_find_line(const char *text, const char *heading);
/* For tables, not for secrets. */
uint64_t text_hash(const char *text, uint64_t seed);

static inline bool text_is_empty(const char *text) {
        return !text || !*text;
}

/* For qsort() and tsearch(), on objects that start with their name. */
int compare_strings(const void *a, const void *b);

static inline const char *plural(uint64_t n) {
        return n == 1 ? "" : "s";
}

/* Decimal digits and nothing else. -EINVAL or -ERANGE. */
int parse_u64(const char *text, uint64_t *ret);
/* Powers of 1024: "4096", "4k", "1.5G", "2 GiB", "2GB". */
int parse_size(const char *text, uint64_t *ret, struct error *error);
/* Microseconds, from "500ms", "90s", "5min", "2h" or "1d"; seconds without a unit. */
int parse_time(const char *text, uint64_t *ret, struct error *error);
/* The same, with 0 for "never" and at least 1 otherwise. */
int parse_time_or_never(const char *text, uint64_t *ret, struct error *error);
/* Octal permission bits, at most 0777. */
int parse_mode(const char *text, uint64_t *ret, struct error *error);
/* yes/no, true/false, on/off or 1/0, in any case. Returns 1, 0 or -EINVAL. */
int parse_boolean(const char *text);

struct size_text {
        char text[24];
};

/* "512 B", "4 KiB", "1.5 GiB". The macro's result lasts to the end of the statement. */
struct size_text format_size(uint64_t bytes);
#define SIZE_TEXT(bytes) (format_size(bytes).text)
