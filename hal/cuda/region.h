/* SPDX-License-Identifier: MIT */

/* Reserved addresses, and the memory that is mapped among them. Both halves use it. */

#pragma once

#include "hal/cuda/cards.h"

struct cuda_region {
        struct cuda_card *card;   /* that can reach the memory */
        cuda_address reservation; /* 0 for none */
        uint64_t span;
        cuda_address address;
        uint64_t size;
        uint64_t segment; /* as in its ticket */
        cuda_physical physical;
        bool has_physical, is_mapped;
};

/* These four need a cuda_scope on the card. */

/* At least @guard_size bytes on each side stay unmapped. */
int cuda_region_reserve(struct cuda_region *region, uint64_t alignment, uint64_t guard_size,
                        struct error *error);
/* Maps region->physical. After a failure, the region still needs cuda_region_unmap(). */
int cuda_region_map(struct cuda_region *region, bool writable, struct error *error);
/* Changes what the card may do with mapped memory. */
int cuda_region_allow(const struct cuda_region *region, bool writable, struct error *error);
/* Lets go of the memory, and of the addresses too unless @keep_addresses. Goes on past failures. */
int cuda_region_unmap(struct cuda_region *region, bool keep_addresses, struct error *error);

/* The others enter a scope of their own. */

/* As cuda_region_unmap(). */
int cuda_region_release(struct cuda_region *region, bool keep_addresses, struct error *error);
/* It has finished when this returns, and waits for no other work on the card. */
int cuda_region_transfer(const struct cuda_region *region, const struct hal_transfer *transfer,
                         struct error *error);
