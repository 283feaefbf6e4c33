/* SPDX-License-Identifier: MIT */

/* Describes a set's layout, as model/record.c reads it. */

#pragma once

#include "client/shmclient.h"
#include "client/shmctl/array.h"
#include "client/shmctl/json.h"

/* An entry other than the metadata. */
struct saved_entry {
        const struct shmc_entry *entry;
        unsigned item_size;
        bool is_plain; /* load makes its meta of the file's tensor */
};

/* Reorders @entries. NULL if load arrives at the same layout without a record, and also if a meta
 * is not UTF-8, which sets @error. */
json_t *layout_describe(shmc_set *set, struct saved_entry entries[], size_t n, struct error *error);
