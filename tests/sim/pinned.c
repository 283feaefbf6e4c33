/* SPDX-License-Identifier: MIT */
#include <string.h>

#include "tests/sim/call.h"
#include "tests/sim/pinned.h"

struct block {
        struct block *next;
        size_t size;
        uint8_t bytes[];
};

static struct block *blocks;

void *pinned_alloc(size_t size) {
        struct block *block = malloc(add_saturating(sizeof(*block), size));

        if (!block)
                return NULL;
        *block = (struct block){ blocks, size };
        blocks = block;
        return memset(block->bytes, 0xdb, size);
}

static struct block **find(const void *address) {
        struct block **link = &blocks;

        while (*link && (*link)->bytes != address)
                link = &(*link)->next;
        return link;
}

size_t pinned_size(const void *address) {
        const struct block *block = *find(address);

        return block ? block->size : 0;
}

void pinned_free(void *address) {
        struct block **link = find(address), *block = *link;

        if (block)
                *link = block->next;
        free(block);
}

void pinned_check_copy(const void *address, size_t size) {
        if (!sim_setting("PINNED"))
                return;
        for (const struct block *block = blocks; block; block = block->next)
                if (range_within((uintptr_t)address - (uintptr_t)block->bytes, size, block->size))
                        return;
        violation(0, "pageable", "%zu bytes at %p are not pinned", size, address);
}
