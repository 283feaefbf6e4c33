/* SPDX-License-Identifier: MIT */

/* Builds JSON objects with each key beside its value, where json_pack() would set them apart. */

#pragma once

#include <jansson.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/memory.h"

struct member {
        const char *key;
        json_t *value;
};

/* clang-format off */
#define TEXT(key, value) { key, text_to_json(value) }
#define NUMBER(key, value) { key, number_to_json(value) }
#define BOOLEAN(key, value) { key, json_boolean(value) }
#define OBJECT(...) object_from_members((const struct member[]){ __VA_ARGS__, {} })
/* clang-format on */

/* Takes the values over. main() has jansson allocate with or_exit(), so this cannot fail. */
static inline json_t *object_from_members(const struct member *members) {
        json_t *object = json_object();

        for (; members->key; members++)
                json_object_set_new(object, members->key, members->value);
        return object;
}

static inline json_t *number_to_json(uint64_t n) {
        return json_integer((json_int_t)min_u64(n, INT64_MAX));
}

/* JSON holds a text exactly only if that is UTF-8, which a path or an entry's meta need not be. */
static inline json_t *text_to_json(const char *text) {
        json_t *exact = json_string(text);
        CLEANUP_FREE char *copy = exact ? NULL : or_exit(strdup(text));

        if (exact)
                return exact;
        text_sanitize(copy);
        return json_string(copy);
}
