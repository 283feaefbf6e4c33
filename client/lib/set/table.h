/* SPDX-License-Identifier: MIT */

/* A set's entries, in their order and by key. An entry never moves. */
#pragma once

#include "client/lib/process/library.h"
#include "client/lib/process/region.h"

#define META_MAX UINT16_MAX
#define TABLE_METADATA_KEY "__metadata__"

struct table {
        struct shmc_entry **entries;
        size_t n_entries;
        uint32_t *slots;               /* 1 more than a position in @entries, or 0 */
        size_t n_slots;                /* a power of two, twice the room in @entries */
        uint64_t n_bytes;              /* when written */
        struct region_entries *shared; /* owns @entries from table_share() on */

        /* The metadata is the one entry that can change. Nothing of it is freed or moved when it
         * does, since threads look entries up without a lock. */
        char *metadata_text; /* has room for any meta */
        size_t absent;       /* 1 more than its position while it does not count, or 0 */
};

void table_deinit(struct table *table);
/* Makes room for that many entries in all. */
int table_reserve(struct table *table, size_t n_entries, struct error *error);
/* Checks and copies @entry, whose range has been checked. */
int table_add(struct table *table, const struct shmc_entry *entry, struct error *error);
/* Makes the metadata like @entry, or takes it away if that is NULL. */
int table_replace_metadata(struct table *table, const struct shmc_entry *entry,
                           struct error *error);

/* Once, when only the metadata can still change. NULL if it is empty, or without memory. */
struct region_entries *table_share(struct table *table, const char *set);

size_t table_count(const struct table *table);
/* NULL if there is no such entry. */
const struct shmc_entry *table_at(const struct table *table, size_t index);
const struct shmc_entry *table_find(const struct table *table, const char *key);
