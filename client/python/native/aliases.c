/* SPDX-License-Identifier: MIT */

/*
 * Second mappings of a sender's slots on the host. Nobody can take an address back from NumPy, and
 * a view in a variable outlives its frame's send. So views get an alias, which is read-only from
 * the send until its last view has gone. Aliases are kept for later frames, with their page tables.
 */

#include "native.h"

#include <sys/mman.h>

#define HUGE_PAGE ((uintptr_t)2 << 20)
/* One for the frame that is being filled, and one for the previous frame's views. */
#define KEPT_PER_SLOT 2

struct alias {
        LIST_ENTRY(alias) link;
        const void *slot;
        char *reservation, *pages;
        size_t reservation_size, pages_size;
        bool is_read_only;
};

static uintptr_t page_size(void) {
        return (uintptr_t)sysconf(_SC_PAGESIZE);
}

static void alias_free(struct alias *alias) {
        munmap(alias->reservation, alias->reservation_size);
        free(alias);
}

static int fail_mapping(void) {
        char sentence[256];
        int code = errno;

        snprintf(sentence, sizeof(sentence),
                 "cannot map a slot for a view (%m): drop the views of frames that were sent, or "
                 "raise vm.max_map_count");
        raise_error(-code, sentence);
        return -1;
}

/* It lies between inaccessible pages like a guarded slot, and keeps the slot's huge pages. */
static struct alias *alias_new(const void *slot, uint64_t size) {
        uintptr_t page = page_size(), start = (uintptr_t)slot & -page, at;
        size_t length = (((uintptr_t)slot + size + page - 1) & -page) - start;
        uintptr_t alignment = length >= HUGE_PAGE ? HUGE_PAGE : page;
        struct alias *alias = malloc(sizeof(*alias));

        if (!alias) {
                PyErr_NoMemory();
                return NULL;
        }
        *alias = (struct alias){ .slot = slot,
                                 .pages_size = length,
                                 .reservation_size = length + alignment + page };
        alias->reservation = mmap(NULL, alias->reservation_size, PROT_NONE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (alias->reservation == MAP_FAILED) {
                fail_mapping();
                free(alias);
                return NULL;
        }
        at = (uintptr_t)alias->reservation + page;
        at += (start - at) & (alignment - 1);
        /* With an old size of 0, the pages are mapped once more. */
        alias->pages = mremap((void *)start, 0, length, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)at);
        if (alias->pages != MAP_FAILED)
                return alias;
        fail_mapping();
        alias_free(alias);
        return NULL;
}

struct alias *alias_take(struct end *end, const void *slot) {
        struct alias *alias;

        LIST_FOREACH (alias, &end->aliases, link)
                if (alias->slot == slot) {
                        LIST_REMOVE(alias, link);
                        end->n_aliases--;
                        return alias;
                }
        return alias_new(slot, end->info.slot_size);
}

void *alias_address(const struct alias *alias) {
        return alias->pages + ((uintptr_t)alias->slot & (page_size() - 1));
}

static bool set_read_only(struct alias *alias, bool read_only) {
        if (alias->is_read_only != read_only &&
            mprotect(alias->pages, alias->pages_size, PROT_READ | (read_only ? 0 : PROT_WRITE)) ==
                    0)
                alias->is_read_only = read_only;
        return alias->is_read_only == read_only;
}

int alias_protect(struct alias *alias, bool read_only) {
        return !alias || set_read_only(alias, read_only) ? 0 : fail_mapping();
}

void alias_put(struct end *end, struct alias *alias) {
        if (end->n_aliases < KEPT_PER_SLOT * end->info.n_slots && set_read_only(alias, false)) {
                LIST_INSERT_HEAD(&end->aliases, alias, link);
                end->n_aliases++;
        } else {
                alias_free(alias);
        }
}

void aliases_free(struct end *end) {
        for (struct alias *alias = LIST_FIRST(&end->aliases), *next; alias; alias = next) {
                next = LIST_NEXT(alias, link);
                alias_free(alias);
        }
}
