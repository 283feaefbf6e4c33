/* SPDX-License-Identifier: MIT */

/* Each region gets a copy of its keys, since a signal handler may read it while the set closes. */

#include <string.h>

#include "base/text.h"
#include "client/lib/set/keys.h"

#define TEXT_SHOWN_MAX 200

struct copy {
        size_t n_keys, text_size;
        struct region_keys *keys;
        char *next_text;
};

static size_t shown_size(const char *text) {
        return strnlen(text, TEXT_SHOWN_MAX) + 1;
}

static const char *add_text(struct copy *copy, const char *text) {
        char *added = copy->next_text;

        text_copy(added, shown_size(text), text);
        text_sanitize(added);
        copy->next_text += shown_size(text);
        return added;
}

/* A table's limits keep the sum small. */
static void allocate(struct copy *copy, const char *set) {
        copy->keys = malloc(sizeof(*copy->keys) + copy->n_keys * sizeof(struct region_key) +
                            copy->text_size + shown_size(set));
        if (!copy->keys)
                return;
        copy->next_text = (char *)&copy->keys->keys[copy->n_keys];
        *copy->keys = (struct region_keys){ .set = add_text(copy, set) };
}

/* The metadata may move to another buffer. */
static bool is_shown(const struct shmc_entry *entry) {
        return entry->size > 0 && entry->buffer->mapping &&
               strcmp(entry->key, TABLE_METADATA_KEY) != 0;
}

void keys_give_to_regions(const char *set, const struct table *table, struct list *buffers,
                          size_t n_buffers) {
        CLEANUP_FREE struct copy *copies = calloc(n_buffers + 1, sizeof(*copies));

        if (!copies)
                return;
        for (size_t i = 0; i < table->n_entries; i++) {
                const struct shmc_entry *entry = table->entries[i];

                if (is_shown(entry)) {
                        copies[entry->buffer->position].n_keys++;
                        copies[entry->buffer->position].text_size += shown_size(entry->key);
                }
        }
        for (size_t i = 0; i < table->n_entries; i++) {
                const struct shmc_entry *entry = table->entries[i];
                struct copy *copy = &copies[entry->buffer->position];

                if (!is_shown(entry))
                        continue;
                if (!copy->keys)
                        allocate(copy, set);
                if (!copy->keys)
                        continue;
                copy->keys->keys[copy->keys->n_keys++] =
                        (struct region_key){ entry->offset, entry->size,
                                             add_text(copy, entry->key) };
        }
        LIST_FOREACH (shmc_buffer, b, buffers, set_link)
                region_set_keys(&b->region, copies[b->position].keys);
}
