/* SPDX-License-Identifier: MIT */

/* Parses the values of keys, and suggests the nearest word for one that is misspelt. */

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "daemon/config/syntax.h"
#include "daemon/config/values.h"

#define WORD_MAX 32 /* above the length of every known word */

int config_find_word(const char *word, const char *const words[]) {
        for (int i = 0; words[i]; i++)
                if (strcasecmp(word, words[i]) == 0)
                        return i;
        return -ENOENT;
}

static bool same_letter(char a, char b) {
        return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* How many letters must be added, dropped, replaced or swapped with their neighbour. */
static size_t edit_distance(const char *a, const char *b) {
        size_t n = strnlen(a, WORD_MAX), m = strnlen(b, WORD_MAX);
        uint8_t cost[WORD_MAX + 1][WORD_MAX + 1] = {};

        for (size_t i = 0; i <= n; i++)
                for (size_t j = 0; j <= m; j++) {
                        uint64_t least = i + j;

                        if (i > 0 && j > 0)
                                least = min_u64(min_u64(cost[i - 1][j], cost[i][j - 1]) + 1,
                                                cost[i - 1][j - 1] +
                                                        !same_letter(a[i - 1], b[j - 1]));
                        if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                            same_letter(a[i - 2], b[j - 1]))
                                least = min_u64(least, cost[i - 2][j - 2] + 1);
                        cost[i][j] = (uint8_t)least;
                }
        return cost[n][m];
}

/* "Quota" for "UserQuota", and "MaxConnections" for "Connections". */
static bool is_part(const char *part, const char *whole) {
        return strlen(part) >= 3 && strcasestr(whole, part);
}

/* The one that @word is most likely a typo of, or NULL if none is close. */
static const char *nearest_word(const char *word, const char *const words[]) {
        const char *nearest = NULL;
        size_t least = SIZE_MAX;

        for (; *words; words++) {
                size_t distance = edit_distance(word, *words);

                if (distance < least && (distance <= (strlen(*words) + 1) / 3 ||
                                         is_part(word, *words) || is_part(*words, word))) {
                        nearest = *words;
                        least = distance;
                }
        }
        return nearest;
}

int config_suggest(const char *word, const char *const words[], const char *suffix,
                   struct error *error) {
        const char *nearest = nearest_word(word, words);

        if (nearest)
                return fail(error, error->code, "%s: the nearest is %s%s", error->text, nearest,
                            suffix);
        for (size_t i = 0; words[i]; i++)
                error_format(error, error->code, "%s%s %s%s", error->text,
                             i == 0         ? ": use"
                             : words[i + 1] ? ","
                                            : " or",
                             words[i], suffix);
        return error->code;
}

int config_parse_choice(const char *value, const char *const choices[], struct error *error) {
        int r = config_find_word(value, choices);

        if (r >= 0)
                return r;
        fail(error, -EINVAL, "\"%.64s\" is not one of the choices", value);
        return config_suggest(value, choices, "", error);
}

int config_parse_switch(const char *value, struct error *error) {
        int r = parse_boolean(value);

        return r < 0 ? fail(error, r, "\"%.64s\" is neither yes nor no", value) : r;
}

int config_parse_count(const char *value, uint64_t least, uint64_t *ret, struct error *error) {
        uint64_t n;

        if (parse_u64(value, &n) < 0 || n < least || n > INT64_MAX)
                return fail(error, -EINVAL,
                            "\"%.64s\" is not a whole number of at least %" PRIu64
                            ": write digits only",
                            value, least);
        *ret = n;
        return 0;
}

int config_parse_amount(const char *value, struct amount *ret, struct error *error) {
        char *end;
        double percent;

        if (!strchr(value, '%')) {
                ret->unit = AMOUNT_BYTES;
                return parse_size(value, &ret->value, error);
        }
        percent = strtod(value, &end);
        if (end == value || (size_t)(end - value) != strspn(value, "0123456789.") ||
            percent > 100 || strcmp(end + strspn(end, BLANKS), "%") != 0)
                return fail(error, -EINVAL,
                            "\"%.64s\" is not a percentage from 0%% to 100%%, such as 12.5%%",
                            value);
        *ret = (struct amount){ AMOUNT_PPM, (uint64_t)(percent * 100000 + 5) / 10 };
        return 0;
}

int config_parse_device(const char *value, struct hal_name *ret, bool *ret_whole_kind,
                        struct error *error) {
        const char *kinds[HAL_N_KINDS + 1] = {}, *nearest;
        char name[HAL_NAME_MAX];
        int r;

        if (!text_copy(name, sizeof(name), value))
                return fail(error, -EINVAL, "\"%.40s...\" is too long for a device's name", value);
        for (char *p = name; *p; p++)
                *p = (char)tolower((unsigned char)*p);
        for (size_t i = 0; i < HAL_N_KINDS; i++)
                kinds[i] = hal_kind_name(i);

        r = config_find_word(name, kinds);
        if (ret_whole_kind)
                *ret_whole_kind = r >= 0;
        if (ret_whole_kind && r >= 0) {
                *ret = (struct hal_name){ .kind = (size_t)r };
                return 0;
        }

        r = hal_name_parse(name, ret, error);
        name[strcspn(name, ":")] = '\0';
        nearest = nearest_word(name, kinds);
        if (r < 0 && nearest && strcmp(nearest, name) != 0)
                return fail(error, r, "%s; the nearest kind is %s", error->text, nearest);
        return r;
}
