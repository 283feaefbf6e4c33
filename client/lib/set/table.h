/* SPDX-License-Identifier: MIT */

/* A set's entries, in their order and by key. An entry never moves. */
#pragma once

#include "client/lib/process/library.h"

#define META_MAX UINT16_MAX

struct table {
        struct shmc_entry **entries;
        size_t n_entries;
        uint32_t *slots;  /* 1 more than a position in @entries, or 0 */
        size_t n_slots;   /* a power of two, twice the room in @entries */
        uint64_t n_bytes; /* when written */
};

void table_deinit(struct table *table);
/* Checks and copies @entry, whose range has been checked. */
int table_add(struct table *table, const struct shmc_entry *entry, struct error *error);
const struct shmc_entry *table_find(const struct table *table, const char *key);
