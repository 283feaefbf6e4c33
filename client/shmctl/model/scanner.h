/* SPDX-License-Identifier: MIT */

/*
 * Walks through JSON in part of a file, a value at a time, and has jansson decode the strings.
 * jansson alone would build a tree, which takes gigabytes for the largest header that safetensors
 * allows. It and yajl also refuse the Infinity that Python writes into some models' config.json.
 *
 *   for (scan_enter(s, '{'); scan_member(s);)
 *           if (scan_is(s, "size")) size = scan_u64(s); else scan_skip(s);
 *   return scan_end(s);
 *
 * The first failure stays in ->failed and ends every loop; results after it are 0 or "".
 */

#pragma once

#include "client/shmctl/model/source.h"

struct scanner {
        const struct source *source;
        uint64_t position, end; /* of what has not been read into the window yet */
        struct error *error;
        int failed;
        const char *tensor; /* set by the caller, for errors to name */

        char *text; /* the last string or member name */
        size_t length, capacity;
        bool has_nul; /* ->text does */
        bool is_whole_file, at_first_item;
        uint64_t n_line_ends;
        size_t next, filled;
        uint8_t window[16 * KIB];
};

/* A whole file, which a person or Python wrote, may have a byte order mark, NaN and Infinity. */
void scanner_init(struct scanner *s, const struct source *source, uint64_t start, uint64_t end,
                  struct error *error);
void scanner_done(struct scanner *s);

/* Records a failure after the names of the file and the tensor, unless there is one already. */
void scan_fail(struct scanner *s, int code, const char *format, ...) PRINTF(3, 4);

/* The first character of the next value, or -1. */
int scan_peek(struct scanner *s);
/* @bracket is '{' or '['. */
void scan_enter(struct scanner *s, char bracket);
/* Whether a value follows; if not, the object or array has been left. */
bool scan_member(struct scanner *s);
bool scan_item(struct scanner *s);

/* Valid UTF-8, in ->text. A NUL becomes another control character, and so cuts no name short. */
void scan_string(struct scanner *s);
/* Like scan_string() and scan_member(), but ->text is printable and fit to go between JSON's
 * quotes. Equal strings give equal text, however the file spells them. */
void scan_string_escaped(struct scanner *s);
bool scan_member_escaped(struct scanner *s);
/* Copies the last member name, which must be fit for a set's key, and makes it ->tensor. */
void scan_take_key(struct scanner *s, char *key, size_t size);
/* Whether the last string or member name is @text. */
bool scan_is(const struct scanner *s, const char *text);

uint64_t scan_u64(struct scanner *s);
void scan_skip(struct scanner *s);
/* Only white space may be left. Returns ->failed. */
int scan_end(struct scanner *s);
