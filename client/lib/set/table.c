/* SPDX-License-Identifier: MIT */

/* An array of entries and an open-addressed hash of their keys, with the limits on both. */

#include <string.h>

#include "base/text.h"
#include "client/lib/set/table.h"

#define FIRST_SLOTS 64
#define RECORD_OVERHEAD 30 /* of a msg_entry, beside its two strings' characters */

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)

void table_deinit(struct table *table) {
        for (size_t i = table->shared ? table->shared->n_entries : 0; i < table->n_entries; i++)
                free(table->entries[i]);
        if (!table->shared)
                free(table->entries);
        region_entries_unref(table->shared);

        free(table->slots);
        free(table->metadata_text);
        *table = (struct table){};
}

/* The slot that has @key, or the empty one where it belongs. */
static uint32_t *find_slot(const struct table *table, const char *key) {
        for (size_t at = text_hash(key, (uintptr_t)table->slots);; at++) {
                uint32_t *slot = &table->slots[at & (table->n_slots - 1)];

                if (LOAD(*slot) == 0 || strcmp(table->entries[*slot - 1]->key, key) == 0)
                        return slot;
        }
}

/* As in a slot. Another thread may be filling the empty one with the metadata. */
static uint32_t find_position(const struct table *table, const char *key) {
        uint32_t position = LOAD(table->n_entries) > 0 ? LOAD(*find_slot(table, key)) : 0;

        return position > 0 && strcmp(table->entries[position - 1]->key, key) == 0 ? position : 0;
}

const struct shmc_entry *table_find(const struct table *table, const char *key) {
        uint32_t position = find_position(table, key);

        return position > 0 && position != LOAD(table->absent) ? table->entries[position - 1]
                                                               : NULL;
}

size_t table_count(const struct table *table) {
        return LOAD(table->n_entries) - (LOAD(table->absent) > 0);
}

const struct shmc_entry *table_at(const struct table *table, size_t index) {
        size_t absent = LOAD(table->absent), n = LOAD(table->n_entries);

        if (index < n && absent > 0 && index >= absent - 1)
                index++;
        return index < n ? table->entries[index] : NULL;
}

int table_reserve(struct table *table, size_t n_entries, struct error *error) {
        size_t n_slots = max_u64(FIRST_SLOTS, table->n_slots);
        struct shmc_entry **entries;
        uint32_t *slots;

        /* A builder's table may claim more than table_add() will take. */
        n_entries = min_u64(n_entries, PROTO_TABLE_MAX / RECORD_OVERHEAD + 1);
        if (n_entries <= table->n_slots / 2)
                return 0;
        while (n_slots / 2 < n_entries)
                n_slots *= 2;
        entries = reallocarray(table->entries, n_slots / 2, sizeof(struct shmc_entry *));
        slots = entries ? calloc(n_slots, sizeof(*slots)) : NULL;
        table->entries = entries ?: table->entries;
        if (!slots)
                return fail_oom(error);

        free(table->slots);
        table->slots = slots;
        table->n_slots = n_slots;
        for (size_t i = 0; i < table->n_entries; i++)
                *find_slot(table, entries[i]->key) = (uint32_t)i + 1;
        return 0;
}

/* Any name that safetensors allows and a C string can hold. The daemon never sees keys. */
static int check_key(const char *key, struct error *error) {
        if (!key)
                return fail(error, -EINVAL, "the key is NULL");
        if (strlen(key) > PROTO_SET_TEXT_MAX)
                return fail(error, -E2BIG, "the key has %zu bytes, and the limit is %d",
                            strlen(key), PROTO_SET_TEXT_MAX);
        return text_is_utf8(key) ? 0 : fail(error, -EINVAL, "the key \"%.256s\" is not UTF-8", key);
}

int table_add(struct table *table, const struct shmc_entry *entry, struct error *error) {
        int r = check_key(entry->key, error);
        struct shmc_entry *copy;
        uint32_t *slot;
        size_t length;
        char *meta;

        if (r < 0)
                return r;
        if (strlen(entry->meta) > META_MAX)
                return fail(error, -E2BIG,
                            "the meta of \"%.256s\" has %zu bytes, and the limit is %d: put it in "
                            "a buffer",
                            entry->key, strlen(entry->meta), META_MAX);
        length = strlen(entry->key) + strlen(entry->meta);
        r = proto_check_table_size(table->n_bytes + RECORD_OVERHEAD + length, error);
        if (r < 0)
                return r;

        /* The others leave room for metadata that comes later. */
        r = table_reserve(
                table, table->n_entries + 1 + (strcmp(entry->key, TABLE_METADATA_KEY) != 0), error);
        if (r < 0)
                return r;

        slot = find_slot(table, entry->key);
        if (*slot != 0)
                return fail(error, -EEXIST, "the set has an entry \"%.256s\" already", entry->key);
        copy = malloc(sizeof(*copy) + length + 2);
        if (!copy)
                return fail_oom(error);

        *copy = *entry;
        copy->key = (char *)(copy + 1);
        copy->meta = meta = stpcpy((char *)(copy + 1), entry->key) + 1;
        stpcpy(meta, entry->meta);
        table->entries[table->n_entries] = copy;
        STORE(table->n_entries, table->n_entries + 1);
        STORE(*slot, (uint32_t)table->n_entries);
        table->n_bytes += RECORD_OVERHEAD + length;
        return 0;
}

int table_replace_metadata(struct table *table, const struct shmc_entry *entry,
                           struct error *error) {
        uint32_t position = find_position(table, TABLE_METADATA_KEY);
        struct shmc_entry *own;

        if (!entry) {
                STORE(table->absent, position);
                return 0;
        }
        if (position == 0)
                return table_add(table, entry, error);

        own = table->entries[position - 1];
        if (strcmp(own->meta, entry->meta) != 0) {
                table->metadata_text = table->metadata_text ?: calloc(1, META_MAX + 1);
                if (!table->metadata_text)
                        return fail_oom(error);
                text_copy(table->metadata_text, META_MAX + 1, entry->meta);
                own->meta = table->metadata_text;
        }
        own->buffer = entry->buffer;
        own->offset = entry->offset;
        own->size = entry->size;
        own->address = entry->address;
        STORE(table->absent, 0);
        return 0;
}

struct region_entries *table_share(struct table *table, const char *set) {
        struct region_entries *shared =
                table->n_entries > 0 ? malloc(sizeof(*shared) + strlen(set) + 1) : NULL;

        if (!shared)
                return NULL;
        *shared = (struct region_entries){ .n_refs = 1,
                                           .entries = table->entries,
                                           .n_entries = table->n_entries,
                                           .metadata = table_find(table, TABLE_METADATA_KEY) };
        stpcpy(shared->set, set);
        return table->shared = shared;
}
