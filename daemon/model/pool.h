/* SPDX-License-Identifier: MIT */

/*
 * Packs ranges into spans in constant time: segregated fit, with sixteen size classes per power of
 * two. The bookkeeping lies outside the memory that it describes, and the pool allocates nothing:
 * a hole is merely the distance from one extent to the next, and is listed through the first.
 */

#pragma once

#include "base/list.h"

#define POOL_QUANTUM 64 /* every size and offset is a multiple of this */
#define POOL_SPAN_MAX GIB
#define POOL_CLASSES 337

/* A range that is taken. */
struct extent {
        struct list link;              /* in a size class while a usable hole follows */
        struct extent *before, *after; /* NULL until it is placed, and beyond a span's ends */
        uint32_t offset;
        uint32_t size : 31;
        uint32_t retired : 1; /* as its span is */
};

/* One stretch of memory, between two empty extents. */
struct span {
        struct extent start, end;
        bool retired;
};

struct pool {
        uint64_t occupied[(POOL_CLASSES + 63) / 64];
        struct list classes[POOL_CLASSES];
};

void pool_init(struct pool *pool);
void pool_add_span(struct pool *pool, struct span *span, uint32_t size);
/* No more room is found in @span. */
void pool_retire_span(struct pool *pool, struct span *span);
/* Nothing is placed in @span. One that was never added must be zeroed. */
void pool_remove_span(struct pool *pool, struct span *span);

/* The extent whose hole has room, and where; or NULL. Alignment counts from the start of a span. */
struct extent *pool_find(struct pool *pool, uint32_t size, uint32_t alignment,
                         uint32_t *ret_offset);
/* No hole is larger, and one is nearly as large. */
uint64_t pool_hole_bound(const struct pool *pool);
/* Puts @extent into the hole behind @before. Returns false unless that contains the range. */
bool pool_place(struct pool *pool, struct extent *before, struct extent *extent, uint64_t offset,
                uint64_t size);
void pool_give_back(struct pool *pool, struct extent *extent);

static inline bool extent_is_placed(const struct extent *extent) {
        return extent->after;
}

static inline uint32_t extent_end(const struct extent *extent) {
        return extent->offset + extent->size;
}
