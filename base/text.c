/* SPDX-License-Identifier: MIT */

/* Copies and hashes strings, and parses and formats numbers and sizes. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"

static bool is_digit(char c) {
        return c >= '0' && c <= '9';
}

bool text_copy(char *destination, size_t size, const char *source) {
        size_t length = strnlen(source, size - 1);

        memcpy(destination, source, length);
        destination[length] = '\0';
        return source[length] == '\0';
}

const char *text_find_line(const char *text, const char *heading) {
        for (const char *at = text; (at = strstr(at, heading)); at++)
                if (at == text || at[-1] == '\n')
                        return at + strlen(heading);
        return "";
}

int compare_strings(const void *a, const void *b) {
        return strcmp(a, b);
}

uint64_t text_hash(const char *text, uint64_t seed) {
        size_t length = strlen(text);

        for (size_t at = 0; at <= length; at += sizeof(uint64_t)) {
                uint64_t word = 0;

                memcpy(&word, text + at, min_u64(length - at, sizeof(word)));
                seed = scramble(seed ^ word) + 1;
        }
        return seed;
}

/* Reads the digits at *@text and moves past them. */
static int scan_u64(const char **text, uint64_t *ret) {
        const char *p = *text;
        uint64_t n = 0;

        if (!is_digit(*p))
                return -EINVAL;
        for (; is_digit(*p); p++)
                if (__builtin_mul_overflow(n, 10, &n) || __builtin_add_overflow(n, *p - '0', &n))
                        return -ERANGE;
        *text = p;
        *ret = n;
        return 0;
}

int parse_u64(const char *text, uint64_t *ret) {
        uint64_t n;
        int r;

        r = scan_u64(&text, &n);
        if (r < 0)
                return r;
        if (*text)
                return -EINVAL;
        *ret = n;
        return 0;
}

/* The unit's size in bytes, or 0. */
static uint64_t parse_unit(const char *text) {
        static const char prefixes[] = "kmgtpe";
        const char *prefix;

        if (!*text || strcasecmp(text, "b") == 0 || strcasecmp(text, "bytes") == 0)
                return 1;
        prefix = strchr(prefixes, *text++ | 0x20);
        if (!prefix)
                return 0;
        if ((*text | 0x20) == 'i')
                text++;
        if ((*text | 0x20) == 'b')
                text++;
        return *text ? 0 : UINT64_C(1) << (10 * (prefix - prefixes + 1));
}

int parse_size(const char *text, uint64_t *ret, struct error *error) {
        uint64_t whole = 0, numerator = 0, denominator = 1, unit;
        unsigned __int128 bytes;
        const char *p = text;
        int r;

        r = scan_u64(&p, &whole);
        if (r == -ERANGE)
                return fail(error, -EINVAL, "\"%.64s\" is too large a size", text);
        if (*p == ',')
                return fail(error, -EINVAL,
                            "\"%.64s\" is ambiguous: write fractions with a point, as in 1.5G, and "
                            "thousands without a separator",
                            text);
        if (p[0] == '.' && is_digit(p[1]))
                for (p++; is_digit(*p); p++)
                        if (denominator <= UINT64_MAX / 10) {
                                numerator = numerator * 10 + (uint64_t)(*p - '0');
                                denominator *= 10;
                        }

        unit = parse_unit(p + strspn(p, " \t"));
        if (r < 0 || unit == 0 || (unit == 1 && denominator > 1))
                return fail(error, -EINVAL,
                            "\"%.64s\" is not a size: write whole bytes or a number with K, M, G "
                            "or T, as in 4096 or 1.5G",
                            text);

        bytes = (unsigned __int128)whole * unit + (unsigned __int128)numerator * unit / denominator;
        if (bytes > UINT64_MAX)
                return fail(error, -EINVAL, "\"%.64s\" is too large a size", text);
        *ret = (uint64_t)bytes;
        return 0;
}

int parse_mode(const char *text, uint64_t *ret, struct error *error) {
        size_t length = strspn(text, "01234567");
        uint64_t mode = strtoull(text, NULL, 8);

        if (length == 0 || text[length] || mode > 0777)
                return fail(error, -EINVAL,
                            "\"%.64s\" is not a mode: write octal digits up to 0777, as in 0660",
                            text);
        *ret = mode;
        return 0;
}

int parse_boolean(const char *text) {
        static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

        for (size_t i = 0; i < ARRAY_SIZE(words); i++)
                if (strcasecmp(text, words[i]) == 0)
                        return (int)(i % 2);
        return -EINVAL;
}

struct size_text format_size(uint64_t bytes) {
        static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
        unsigned power = bytes ? (63 - (unsigned)__builtin_clzll(bytes)) / 10 : 0;
        uint64_t unit = UINT64_C(1) << (10 * power);
        struct size_text result;

        /* Integers only: the host program's locale must not turn the point into a comma. */
        if (bytes % unit == 0)
                snprintf(result.text, sizeof(result.text), "%u %s", (unsigned)(bytes / unit),
                         units[power]);
        else
                snprintf(result.text, sizeof(result.text), "%u.%u %s", (unsigned)(bytes / unit),
                         (unsigned)(bytes % unit * 10 / unit), units[power]);
        return result;
}

int parse_time(const char *text, uint64_t *ret, struct error *error) {
        static const struct {
                const char *name;
                double seconds;
        } units[] = { { "", 1 },     { "ms", 0.001 }, { "s", 1 },    { "m", 60 },
                      { "min", 60 }, { "h", 3600 },   { "d", 86400 } };
        size_t n_digits = strspn(text, "0123456789.");
        char *end;
        double number = strtod(text, &end);

        for (size_t i = 0; n_digits > 0 && end == text + n_digits && i < ARRAY_SIZE(units); i++) {
                double usec = number * units[i].seconds * USEC_PER_SEC + 0.5;

                if (strcmp(end, units[i].name) == 0 && usec < (double)INT64_MAX) {
                        *ret = (uint64_t)usec;
                        return 0;
                }
        }
        return fail(error, -EINVAL, "\"%.32s\" is not a time such as 500ms, 90s, 5min, 2h or 1d",
                    text);
}

int parse_time_or_never(const char *text, uint64_t *ret, struct error *error) {
        int r;

        *ret = 0;
        if (strcasecmp(text, "never") == 0)
                return 0;
        r = parse_time(text, ret, error);
        *ret = max_u64(*ret, 1);
        return r;
}
