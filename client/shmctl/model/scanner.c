/* SPDX-License-Identifier: MIT */

/* The structure of JSON: brackets, commas, and where each string and number ends. */

#include <inttypes.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/scanner.h"

#define DEPTH_MAX 128
#define SCAN_TEXT_MAX (16 * MIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void scan_fail(struct scanner *s, int code, const char *format, ...) {
        char text[ERROR_TEXT_MAX];
        va_list arguments;

        if (s->failed)
                return;
        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        s->failed = s->tensor ? fail(s->error, code, "%s: " TENSOR ": %s", s->source->path,
                                     s->tensor, text)
                              : fail(s->error, code, "%s: %s", s->source->path, text);
}

static int peek_byte(struct scanner *s) {
        if (!s->failed && s->next == s->filled && s->position < s->end) {
                s->next = 0;
                s->filled = min_u64(sizeof(s->window), s->end - s->position);
                s->failed = source_read(s->source, s->position, s->window, s->filled, s->error);
                s->position += s->filled;
        }
        return s->failed || s->next == s->filled ? -1 : s->window[s->next];
}

static void fail_expecting(struct scanner *s, const char *what) {
        int c = peek_byte(s);
        char found[16] = "the end";

        if (c >= 0)
                snprintf(found, sizeof(found), c >= ' ' && c <= '~' ? "'%c'" : "0x%02x", c);
        scan_fail(s, -EBADMSG, "malformed JSON %s %" PRIu64 ": expected %s, but found %s",
                  s->is_whole_file ? "on line" : "at byte",
                  s->is_whole_file ? s->n_line_ends + 1 : s->position - s->filled + s->next, what,
                  found);
}

/* Moves past the next byte if it is one of @bytes. Returns it, or 0. */
static int accept_byte(struct scanner *s, const char *bytes) {
        int c = peek_byte(s);

        if (c <= 0 || !strchr(bytes, c))
                return 0;
        s->next++;
        return c;
}

void scanner_init(struct scanner *s, const struct source *source, uint64_t start, uint64_t end,
                  struct error *error) {
        *s = (struct scanner){ source, start, end, .error = error };
        s->is_whole_file = start == 0;
        if (!s->is_whole_file || peek_byte(s) < 0)
                return;
        if (memcmp(s->window, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
                s->next = strlen(BYTE_ORDER_MARK);
        else if (s->filled > 1 && (s->window[0] >= 0xfe || s->window[0] == 0 || s->window[1] == 0))
                scan_fail(s, -EBADMSG, "it is not UTF-8: if it is UTF-16, save it as UTF-8");
}

void scanner_done(struct scanner *s) {
        free(TAKE(s->text));
}

int scan_peek(struct scanner *s) {
        int c;

        while ((c = peek_byte(s)) == ' ' || c == '\n' || c == '\r' || c == '\t') {
                s->n_line_ends += c == '\n';
                s->next++;
        }
        return c;
}

static bool accept_symbol(struct scanner *s, char symbol) {
        if (scan_peek(s) != symbol)
                return false;
        s->next++;
        return true;
}

static void append(struct scanner *s, const char *bytes, size_t n) {
        if (s->length + n > SCAN_TEXT_MAX)
                scan_fail(s, -E2BIG, "a string is longer than %s", SIZE_TEXT(SCAN_TEXT_MAX));
        if (s->failed)
                return;
        if (s->length + n >= s->capacity) {
                s->capacity = 2 * (s->length + n + 1);
                s->text = or_exit(realloc(s->text, s->capacity));
        }
        *(char *)mempcpy(s->text + s->length, bytes, n) = '\0';
        s->length += n;
}

/* Turns ->text from the file's spelling into the characters, or with @escapes into our spelling. */
static void decode_string(struct scanner *s, bool escapes) {
        CLEANUP_FREE char *quoted = xasprintf("\"%s\"", s->text);
        json_auto_t *string = json_loads(quoted, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);

        if (!string)
                fail_expecting(s, "a string of UTF-8 and valid escape sequences before this");
        s->length = 0;
        for (size_t i = 0, n; !s->failed && i < json_string_length(string); i += n) {
                const char *text = json_string_value(string) + i;
                char escape[16];
                uint32_t c;

                n = text_decode(text, &c);
                s->has_nul |= c == 0;
                if (escapes && (c == '"' || c == '\\'))
                        append(s, "\\", 1);
                if (escapes && character_is_control(c))
                        append(s, escape,
                               (size_t)snprintf(escape, sizeof(escape), "\\u%04" PRIx32, c));
                else
                        append(s, c == 0 ? "\1" : text, n);
        }
}

static void read_string(struct scanner *s, bool escapes) {
        bool is_plain = true, is_escaped = false;
        int byte;

        if (!accept_symbol(s, '"'))
                fail_expecting(s, "a string");
        s->length = 0;
        s->has_nul = false;
        append(s, "", 0);

        while ((byte = peek_byte(s)) >= ' ' && (byte != '"' || is_escaped)) {
                append(s, (const char *)&s->window[s->next++], 1);
                is_escaped = byte == '\\' && !is_escaped;
                is_plain &= byte != '\\' && byte <= '~';
        }
        if (byte == '"' && !is_plain)
                decode_string(s, escapes);
        if (!accept_byte(s, "\""))
                fail_expecting(s, "the end of a string");
}

void scan_string(struct scanner *s) {
        read_string(s, false);
}

void scan_string_escaped(struct scanner *s) {
        read_string(s, true);
}

void scan_take_key(struct scanner *s, char *key, size_t size) {
        s->tensor = key;
        if (!text_copy(key, size, s->text))
                scan_fail(s, -E2BIG, "its name has %zu bytes, and a key can have %zu", s->length,
                          size - 1);
        else if (s->has_nul)
                scan_fail(s, -EINVAL, "its name has a NUL character, which a key cannot have");
}

bool scan_is(const struct scanner *s, const char *text) {
        return !s->failed && strcmp(s->text, text) == 0;
}

void scan_enter(struct scanner *s, char bracket) {
        if (!accept_symbol(s, bracket))
                fail_expecting(s, bracket == '{' ? "an object" : "an array");
        s->at_first_item = true;
}

static bool advance(struct scanner *s, char closing) {
        bool first = s->at_first_item;

        s->at_first_item = false;
        if (accept_symbol(s, closing))
                return false;
        if (!first && !accept_symbol(s, ','))
                fail_expecting(s, closing == '}' ? "',' or '}'" : "',' or ']'");
        return !s->failed;
}

static bool read_member(struct scanner *s, bool escapes) {
        if (!advance(s, '}'))
                return false;
        read_string(s, escapes);
        if (!accept_symbol(s, ':'))
                fail_expecting(s, "':'");
        return !s->failed;
}

bool scan_member(struct scanner *s) {
        return read_member(s, false);
}

bool scan_member_escaped(struct scanner *s) {
        return read_member(s, true);
}

bool scan_item(struct scanner *s) {
        return advance(s, ']');
}

#define DIGITS "0123456789"

uint64_t scan_u64(struct scanner *s) {
        uint64_t n = 0;
        int digit;

        if (scan_peek(s) < '0' || scan_peek(s) > '9')
                fail_expecting(s, "a number that is not negative");
        /* Nothing follows a leading zero. */
        while ((digit = accept_byte(s, DIGITS)) && (n > 0 || digit != '0'))
                if (__builtin_mul_overflow(n, 10, &n) || __builtin_add_overflow(n, digit - '0', &n))
                        scan_fail(s, -EBADMSG, "a number does not fit into 64 bits");
        if (peek_byte(s) == '.' || peek_byte(s) == 'e' || peek_byte(s) == 'E')
                fail_expecting(s, "a whole number");
        return s->failed ? 0 : n;
}

static void skip_digits(struct scanner *s) {
        if (!accept_byte(s, DIGITS))
                fail_expecting(s, "a value");
        while (accept_byte(s, DIGITS))
                continue;
}

static void skip_word(struct scanner *s, const char *word) {
        for (const char *rest = word; *rest; rest++)
                if (!accept_byte(s, (char[]){ *rest, '\0' }))
                        fail_expecting(s, word);
}

static void skip_number(struct scanner *s) {
        accept_byte(s, "-");
        if (s->is_whole_file && (peek_byte(s) == 'N' || peek_byte(s) == 'I')) {
                skip_word(s, peek_byte(s) == 'N' ? "NaN" : "Infinity");
                return;
        }
        if (!accept_byte(s, "0"))
                skip_digits(s);
        if (accept_byte(s, "."))
                skip_digits(s);
        if (accept_byte(s, "eE")) {
                accept_byte(s, "+-");
                skip_digits(s);
        }
}

static void skip_value(struct scanner *s, unsigned depth) {
        int c = scan_peek(s);

        if (depth > DEPTH_MAX)
                scan_fail(s, -E2BIG, "its JSON is nested more than %d levels deep", DEPTH_MAX);
        else if (c == '{')
                for (scan_enter(s, '{'); read_member(s, false);)
                        skip_value(s, depth + 1);
        else if (c == '[')
                for (scan_enter(s, '['); scan_item(s);)
                        skip_value(s, depth + 1);
        else if (c == '"')
                read_string(s, false);
        else if (c == 't' || c == 'f' || c == 'n')
                skip_word(s, c == 't' ? "true" : c == 'f' ? "false" : "null");
        else
                skip_number(s);
}

void scan_skip(struct scanner *s) {
        skip_value(s, 0);
}

int scan_end(struct scanner *s) {
        if (scan_peek(s) >= 0)
                fail_expecting(s, "nothing more");
        return s->failed;
}
