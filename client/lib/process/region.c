/* SPDX-License-Identifier: MIT */

/*
 * The list of regions, and the sentence about an address. Readers may be signal handlers, so they
 * take no lock and allocate nothing. While there are any, writers put off freeing what they unlink.
 */

#include "client/lib/process/region.h"
#include "base/text.h"
#include "client/lib/process/library.h"
#include "client/lib/process/process.h"

/* How far outside an unguarded buffer an address is still put down to it. */
#define NEAR_BYTES 4096
#define NOT_NEAR UINT64_MAX
#define KEYS_SHOWN_MAX 3
#define NAME_SHOWN_MAX 200

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_SEQ_CST)

static struct region *regions;  /* the newest first */
static struct region *unlinked; /* through .previous, since readers still follow .next */
static unsigned n_readers;

void region_list(struct region *region) {
        LOCKED(&process_lock);

        region->previous = NULL;
        region->next = regions;
        if (regions)
                regions->previous = region;
        STORE(regions, region);
}

void region_set_entries(struct region *region, struct region_entries *entries) {
        __atomic_add_fetch(&entries->n_refs, 1, __ATOMIC_RELAXED);
        STORE(region->entries, entries);
}

void region_entries_unref(struct region_entries *entries) {
        if (!entries || __atomic_sub_fetch(&entries->n_refs, 1, __ATOMIC_ACQ_REL) > 0)
                return;
        for (size_t i = 0; i < entries->n_entries; i++)
                free(entries->entries[i]);
        free(entries->entries);
        free(entries);
}

struct region *regions_first(void) {
        return regions;
}

void region_free(struct region *region) {
        struct region *garbage = NULL;

        pthread_mutex_lock(&process_lock);
        STORE(*(region->previous ? &region->previous->next : &regions), region->next);
        if (region->next)
                region->next->previous = region->previous;
        region->previous = unlinked;
        unlinked = region;
        if (LOAD(n_readers) == 0)
                garbage = TAKE(unlinked);
        pthread_mutex_unlock(&process_lock);

        while (garbage) {
                region = garbage;
                garbage = region->previous;
                region_entries_unref(region->entries);
                free(region);
        }
}

/* 0 inside; 1 for the byte just before the start, and for the one just past the end. */
static uint64_t distance(const struct region *region, uintptr_t address) {
        if (address < region->address)
                return region->address - address;
        return address - region->address < region->size
                       ? 0
                       : address - region->address - region->size + 1;
}

/* The lower, the better @region explains @address. */
static uint64_t rank(const struct region *region, uintptr_t address) {
        uint64_t bytes = distance(region, address);

        if (bytes == 0)
                return 0;
        if (region->flags & PROTO_GUARD)
                return address >= region->guarded_start && address < region->guarded_end ? 1
                                                                                         : NOT_NEAR;
        /* Between two buffers, running over the end of the first is the likelier mistake. */
        return bytes <= NEAR_BYTES ? 2 * bytes + (address < region->address) : NOT_NEAR;
}

struct writer {
        char *text;
        size_t size, length;
};

static void put(struct writer *writer, const char *text) {
        while (*text && writer->length + 1 < writer->size)
                writer->text[writer->length++] = *text++;
        if (writer->size > 0)
                writer->text[writer->length] = '\0';
}

static void put_number(struct writer *writer, uint64_t n) {
        char digits[21] = {}, *first = &digits[sizeof(digits) - 1];

        do
                *--first = (char)('0' + n % 10);
        while ((n /= 10) > 0);
        put(writer, first);
}

static void put_bytes(struct writer *writer, uint64_t n) {
        put_number(writer, n);
        put(writer, n == 1 ? " byte" : " bytes");
}

static void put_place(struct writer *writer, const struct region *region, uintptr_t address,
                      bool faulted) {
        uint64_t bytes = distance(region, address);

        if (LOAD(region->released))
                put(writer, "use after release: ");
        else if (region->was_not_inherited)
                put(writer, "access to what this forked child did not inherit: ");
        else if (region->is_vacant)
                put(writer, "access while its set is suspended: ");
        else if (faulted && bytes == 0 && !(region->features & HAL_CPU_ADDRESSABLE))
                put(writer, "CPU access to device memory: ");
        else if (faulted && bytes == 0 && region->flags & PROTO_READ_ONLY)
                put(writer, "write to ");

        if (bytes > 0) {
                put_bytes(writer, bytes);
                put(writer,
                    address < region->address ? " before the start of " : " past the end of ");
                return;
        }
        put(writer, "offset ");
        put_number(writer, address - region->address);
        put(writer, region->flags & PROTO_READ_ONLY ? " of read-only " : " of ");
}

static void put_buffer(struct writer *writer, const struct region *region) {
        put(writer, "buffer ");
        put_number(writer, region->id);
        if (*region->label) {
                put(writer, " \"");
                put(writer, region->label);
                put(writer, "\"");
        }
        put(writer, " (");
        put_bytes(writer, region->size);
        if (region->flags & PROTO_REMOTE) {
                put(writer, ", on another server)");
                return;
        }
        put(writer, ", heap ");
        put(writer, region->heap);
        put(writer, ", allocated by pid ");
        put_number(writer, region->allocator_pid);
        put(writer, ")");
}

static void put_name(struct writer *writer, const char *name) {
        char shown[NAME_SHOWN_MAX + 1];

        text_copy(shown, sizeof(shown), name);
        text_sanitize(shown);
        put(writer, "\"");
        put(writer, shown);
        put(writer, "\"");
}

/* Tied weights and views have several keys at one address. */
static void put_keys(struct writer *writer, const struct region_entries *all, uintptr_t address) {
        size_t n_shown = 0;

        if (!all)
                return;
        put(writer, ", in ");
        for (size_t i = 0; i < all->n_entries && n_shown < KEYS_SHOWN_MAX; i++) {
                const struct shmc_entry *entry = all->entries[i];

                if (entry == all->metadata || address - (uintptr_t)entry->address >= entry->size)
                        continue;
                put(writer, n_shown++ == 0 ? "" : " and ");
                put_name(writer, entry->key);
        }
        put(writer, n_shown > 0 ? " of set " : "set ");
        put_name(writer, all->set);
}

bool regions_describe(uintptr_t address, bool faulted, char *text, size_t size) {
        struct writer writer = { .text = text, .size = size };
        const struct region *best = NULL;
        uint64_t best_rank = NOT_NEAR;

        __atomic_add_fetch(&n_readers, 1, __ATOMIC_SEQ_CST);
        for (const struct region *region = LOAD(regions); region && best_rank > 0;
             region = LOAD(region->next))
                if (rank(region, address) < best_rank) {
                        best = region;
                        best_rank = rank(region, address);
                }
        if (best) {
                put_place(&writer, best, address, faulted);
                put_buffer(&writer, best);
                put_keys(&writer, LOAD(best->entries), address);
        }
        __atomic_sub_fetch(&n_readers, 1, __ATOMIC_SEQ_CST);
        return best;
}
