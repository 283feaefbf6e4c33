/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * Packs ranges into spans in constant time: segregated fit, with sixteen size classes per power of
 * two and immediate coalescing. The bookkeeping lies outside the memory that it describes.
 */

#include "base/list.h"

#define POOL_QUANTUM 64 /* every size and offset is a multiple of this */
#define POOL_CLASSES 368

/* One stretch of memory, smaller than 4 GiB. */
struct span {
        struct extent *first;
        bool retired;
};

struct extent {
        struct list link; /* on a list while free */
        struct extent *before, *after;
        struct span *span;
        uint32_t offset, size;
};

struct pool {
        uint64_t occupied[(POOL_CLASSES + 63) / 64];
        struct list classes[POOL_CLASSES];
        struct list retired;
};

void pool_init(struct pool *pool);
int pool_add_span(struct pool *pool, struct span *span, uint32_t size);
/* Nothing more is placed in @span. */
void pool_retire_span(struct pool *pool, struct span *span);
/* Frees the span's extents, taken or not. */
void pool_remove_span(struct pool *pool, struct span *span);

/* Alignment counts from the start of a span. -ENOSPC if nothing fits. */
int pool_take(struct pool *pool, uint32_t size, uint32_t alignment, struct extent **ret);
/* Takes exactly this range out of @from. -ENOSPC unless that is free and contains it. */
int pool_take_at(struct pool *pool, struct extent *from, uint64_t offset, uint64_t size,
                 struct extent **ret);
void pool_give_back(struct pool *pool, struct extent *extent);
