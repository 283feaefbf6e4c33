/* SPDX-License-Identifier: MIT */
#pragma once

/* Builds JSON objects with each key beside its value, where json_pack() would set them apart. */

#include <jansson.h>
#include <string.h>

#include "base/text.h"

struct member {
        const char *key;
        json_t *value;
};

/* clang-format off */
#define TEXT(key, value) { key, json_string(value) }
#define NUMBER(key, value) { key, json_integer((json_int_t)min_u64(value, INT64_MAX)) }
#define BOOLEAN(key, value) { key, json_boolean(value) }
#define OBJECT(...) object_from_members((const struct member[]){ __VA_ARGS__, {} })
/* clang-format on */

/* Takes the values over. NULL if there was no memory for one of them, or for the object. */
static inline json_t *object_from_members(const struct member *members) {
        json_t *object = json_object();
        bool complete = true;

        for (; members->key; members++)
                if (json_object_set_new(object, members->key, members->value) < 0)
                        complete = false;
        if (!complete)
                json_decref(TAKE(object));
        return object;
}

/* For free text and paths, which JSON can hold exactly only if they are UTF-8. */
static inline json_t *bytes_to_json(const char *text) {
        json_t *exact = json_string(text);
        CLEANUP_FREE char *copy = exact ? NULL : strdup(text);

        if (!copy)
                return exact;
        text_sanitize(copy);
        return json_string(copy);
}
