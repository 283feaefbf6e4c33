/* SPDX-License-Identifier: MIT */

/*
 * The list of regions, and the sentence about an address. Readers may be signal handlers, so they
 * take no lock and call nothing. While there are any, writers put off freeing what they unlink.
 */

#include "client/lib/process/region.h"
#include "client/lib/process/library.h"
#include "client/lib/process/process.h"

/* How far outside an unguarded buffer an address is still put down to it. */
#define NEAR_BYTES 4096
#define NOT_NEAR UINT64_MAX
#define KEYS_SHOWN_MAX 3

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

void region_set_keys(struct region *region, struct region_keys *keys) {
        STORE(region->keys, keys);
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
                free(region->keys);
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

/* Tied weights and views have several keys at one offset. */
static void put_keys(struct writer *writer, const struct region_keys *keys, uint64_t offset) {
        size_t n_shown = 0;

        if (!keys)
                return;
        put(writer, ", in ");
        for (size_t i = 0; i < keys->n_keys && n_shown < KEYS_SHOWN_MAX; i++) {
                if (offset - keys->keys[i].offset >= keys->keys[i].size)
                        continue;
                put(writer, n_shown++ == 0 ? "\"" : " and \"");
                put(writer, keys->keys[i].text);
                put(writer, "\"");
        }
        put(writer, n_shown > 0 ? " of set \"" : "set \"");
        put(writer, keys->set);
        put(writer, "\"");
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
                put_keys(&writer, LOAD(best->keys), address - best->address);
        }
        __atomic_sub_fetch(&n_readers, 1, __ATOMIC_SEQ_CST);
        return best;
}
