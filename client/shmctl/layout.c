/* SPDX-License-Identifier: MIT */

/*
 * A set that lies as publish() and load place one is described by its blocks, so that on another
 * kind of device it gets that one's placement. Any other is described by its buffers.
 */

#include "client/shmctl/layout.h"
#include "client/lib/inspect.h"
#include "client/shmctl/model/model.h"

#define BLOCK_TAIL_SIZE 32 /* as in shmd-overview(7) */

struct description {
        json_t *blocks, *entries;
        struct error *error;
};

static void add_block(struct description *d, uint64_t size) {
        json_array_append_new(d->blocks, json_integer((json_int_t)size));
}

static void add_entry(struct description *d, const struct saved_entry *saved, size_t block,
                      uint64_t offset) {
        const struct shmc_entry *entry = saved->entry;
        json_t *place = json_pack(saved->is_plain ? "[III]" : "[IIIs]", (json_int_t)block,
                                  (json_int_t)offset, (json_int_t)entry->size, entry->meta);

        if (json_object_set_new(d->entries, entry->key, place) < 0)
                fail(d->error, -EILSEQ, "the meta of \"%.200s\" is not UTF-8, as safetensors needs",
                     entry->key);
}

static int compare_places(const void *a, const void *b) {
        const struct shmc_entry *x = ((const struct saved_entry *)a)->entry;
        const struct shmc_entry *y = ((const struct saved_entry *)b)->entry;

        return compare_u64(x->offset, y->offset) ?: compare_u64(y->size, x->size)
                                                 ?: strcmp(x->key, y->key);
}

/* Entries that overlap, or one alone. */
struct group {
        size_t n;
        uint64_t start, size; /* of its block */
        const char *least_key;
};

static struct group find_group(const struct saved_entry members[], size_t n_left) {
        const struct saved_entry *widest = members;
        uint64_t start = members->entry->offset, end = start + members->entry->size, lead;
        struct group group = { .n = 1, .least_key = members->entry->key };

        for (; group.n < n_left && members[group.n].entry->offset < end &&
               members[group.n].entry->size > 0;
             group.n++) {
                const struct saved_entry *member = &members[group.n];

                end = max_u64(end, member->entry->offset + member->entry->size);
                widest = member->item_size > widest->item_size ? member : widest;
                if (strcmp(member->entry->key, group.least_key) < 0)
                        group.least_key = member->entry->key;
        }
        lead = (start - widest->entry->offset) % widest->item_size;
        group.start = start - lead;
        group.size =
                lead + end - start + (members[group.n - 1].entry->offset > start) * BLOCK_TAIL_SIZE;
        return group;
}

static void add_group(struct description *d, const struct saved_entry members[],
                      const struct group *group) {
        if (group->n == 1 && members->is_plain)
                return;
        for (size_t i = 0; i < group->n; i++)
                add_entry(d, &members[i], json_array_size(d->blocks),
                          members[i].entry->offset - group->start);
        add_block(d, group->size);
}

/* Returns false if they do not lie in @buffer by the rule. The empty ones come first. */
static bool describe_blocks(struct description *d, const shmc_set *set, const shmc_buffer *buffer,
                            const struct saved_entry entries[], size_t n) {
        const char *last_key = NULL;
        uint64_t next = 0, end = 0;
        struct group group;

        for (size_t i = 0; i < n; i += group.n) {
                if (entries[i].entry->size == 0) {
                        group = (struct group){ .n = 1 };
                        if (entries[i].entry->offset != 0)
                                return false;
                } else {
                        group = find_group(entries + i, n - i);
                        if (group.start != next ||
                            (last_key && strcmp(last_key, group.least_key) > 0))
                                return false;
                        last_key = group.least_key;
                        end = next + group.size;
                        next += shmc_set_footprint(set, group.size);
                }
                add_group(d, entries + i, &group);
        }
        return end == shmc_buffer_size(buffer);
}

static int compare_empty_first(const void *a, const void *b) {
        return compare_u64(((const struct saved_entry *)a)->entry->size > 0,
                           ((const struct saved_entry *)b)->entry->size > 0)
                       ?: compare_places(a, b);
}

static bool is_used(const shmc_buffer *buffer, const struct saved_entry entries[], size_t n) {
        for (size_t i = 0; i < n; i++)
                if (entries[i].entry->buffer == buffer)
                        return true;
        return false;
}

json_t *layout_describe(shmc_set *set, struct saved_entry entries[], size_t n,
                        struct error *error) {
        const struct shmc_entry *metadata = shmc_set_find(set, METADATA_KEY);
        json_auto_t *blocks = json_array(), *places = json_object();
        struct description d = { blocks, places, error };
        ARRAY_OF(shmc_buffer *) buffers = {};
        bool are_buffers;

        for (shmc_buffer *b = NULL; (b = inspect_next_buffer(set, b));)
                ARRAY_APPEND(&buffers, b);
        /* A last buffer that only the metadata uses is no part of the layout. */
        if (metadata && metadata->size > 0 && buffers.n > 0 &&
            metadata->buffer == buffers.items[buffers.n - 1] &&
            !is_used(metadata->buffer, entries, n))
                buffers.n--;

        if (n > 0)
                qsort(entries, n, sizeof(*entries), compare_empty_first);
        are_buffers = buffers.n > 1 ||
                      (buffers.n == 1 && !describe_blocks(&d, set, buffers.items[0], entries, n));
        if (are_buffers) {
                json_array_clear(blocks);
                for (size_t i = 0; i < buffers.n; i++) {
                        add_block(&d, shmc_buffer_size(buffers.items[i]));
                        for (size_t j = 0; j < n; j++)
                                if (entries[j].entry->buffer == buffers.items[i])
                                        add_entry(&d, &entries[j], i, entries[j].entry->offset);
                }
        }
        free(buffers.items);
        if (error->code < 0 || json_array_size(blocks) == 0)
                return NULL;
        return OBJECT({ "blocks", json_incref(blocks) }, { "entries", json_incref(places) },
                      BOOLEAN("buffers", are_buffers), BOOLEAN("metadata", metadata));
}
