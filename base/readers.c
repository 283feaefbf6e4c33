/* SPDX-License-Identifier: MIT */

/* Builds and searches a list of readers. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/readers.h"
#include "base/text.h"

#define EVERY_TENANT TENANT_PREFIX "*"
#define WORD_SIZE 257

static bool has_word(const char *list, const char *word) {
        size_t length = strlen(word);

        for (const char *at = list; (at = strstr(at, word)); at += length)
                if ((at == list || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
                        return true;
        return false;
}

bool readers_have_user(const char *list, uint32_t uid) {
        char word[WORD_SIZE];

        snprintf(word, sizeof(word), "%" PRIu32, uid);
        return has_word(list, word);
}

bool readers_have_tenant(const char *list, const char *name) {
        char word[WORD_SIZE];

        stpcpy(stpcpy(word, TENANT_PREFIX), name);
        return has_word(list, word) || has_word(list, EVERY_TENANT);
}

/* Checks a tenant's name, and turns a user's into its number. */
static int resolve(char word[WORD_SIZE], bool may_look_up, struct error *error) {
        const char *tenant = account_as_tenant(word);
        uint64_t number;
        uint32_t uid;
        int r;

        if (tenant)
                return strcmp(word, EVERY_TENANT) == 0 ? 0 : tenant_name_check(tenant, error);
        if (!may_look_up && (parse_u64(word, &number) < 0 || number >= NO_ID))
                return fail(error, -EINVAL, "the reader \"%.64s\" is neither a uid nor a tenant",
                            word);
        r = account_find_user(word, &uid, error);
        if (r >= 0)
                snprintf(word, WORD_SIZE, "%" PRIu32, uid);
        return r;
}

int readers_add(char list[READERS_SIZE], const char *text, bool may_look_up, struct error *error) {
        for (size_t length; *(text += strspn(text, LIST_SEPARATORS)); text += length) {
                size_t end = strlen(list);
                char word[WORD_SIZE];
                int r;

                length = strcspn(text, LIST_SEPARATORS);
                if (length >= sizeof(word))
                        return fail(error, -EINVAL, "\"%.40s...\" is too long for a user", text);
                *(char *)mempcpy(word, text, length) = '\0';
                r = resolve(word, may_look_up, error);
                if (r < 0)
                        return r;
                if (has_word(list, word))
                        continue;
                if (end + 1 + strlen(word) >= READERS_SIZE)
                        return fail(error, -E2BIG,
                                    "a heap's readers can take up %d bytes: " EVERY_TENANT
                                    " stands for every tenant, and a group for many users",
                                    READERS_SIZE - 1);
                stpcpy(stpcpy(list + end, end > 0 ? " " : ""), word);
        }
        return 0;
}
