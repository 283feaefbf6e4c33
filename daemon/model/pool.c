/* SPDX-License-Identifier: MIT */

/* Size classes, and finding a hole in them. */

#include "daemon/model/pool.h"

#define SUBCLASS_BITS 4
#define SUBCLASSES (1U << SUBCLASS_BITS)
#define PROBES_MAX 16

static unsigned class_of(uint64_t size) {
        uint64_t units = size / POOL_QUANTUM;
        unsigned shift;

        if (units < SUBCLASSES)
                return (unsigned)units;
        shift = 63 - (unsigned)__builtin_clzll(units) - SUBCLASS_BITS;
        return shift * SUBCLASSES + (unsigned)(units >> shift);
}

/* The first class from @class on that has an extent, or POOL_CLASSES. */
static unsigned next_occupied(const struct pool *pool, unsigned class) {
        for (; class < POOL_CLASSES; class = (class | 63) + 1) {
                uint64_t bits = pool->occupied[class / 64] >> (class % 64);

                if (bits)
                        return class + (unsigned)__builtin_ctzll(bits);
        }
        return POOL_CLASSES;
}

static uint32_t hole_behind(const struct extent *extent) {
        return extent->after->offset - extent_end(extent);
}

static void enlist(struct pool *pool, struct extent *extent) {
        unsigned class = class_of(hole_behind(extent));

        if (class == 0 || extent->retired)
                return;
        /* The most recently freed comes first: its pages are the likeliest to be mapped. */
        list_prepend(&pool->classes[class], &extent->link);
        pool->occupied[class / 64] |= UINT64_C(1) << (class % 64);
}

static void delist(struct pool *pool, struct extent *extent) {
        unsigned class;

        if (list_is_empty(&extent->link))
                return;
        class = class_of(hole_behind(extent));
        list_remove(&extent->link);
        if (list_is_empty(&pool->classes[class]))
                pool->occupied[class / 64] &= ~(UINT64_C(1) << (class % 64));
}

void pool_init(struct pool *pool) {
        *pool = (struct pool){};
        for (size_t i = 0; i < POOL_CLASSES; i++)
                list_init(&pool->classes[i]);
}

void pool_add_span(struct pool *pool, struct span *span, uint32_t size) {
        *span = (struct span){ .start.after = &span->end,
                               .end = { .before = &span->start, .offset = size } };
        list_init(&span->start.link);
        enlist(pool, &span->start);
}

void pool_retire_span(struct pool *pool, struct span *span) {
        span->retired = true;
        for (struct extent *extent = &span->start; extent->after; extent = extent->after) {
                delist(pool, extent);
                extent->retired = true;
        }
}

void pool_remove_span(struct pool *pool, struct span *span) {
        if (extent_is_placed(&span->start))
                delist(pool, &span->start);
        span->start.after = NULL;
}

bool pool_place(struct pool *pool, struct extent *before, struct extent *extent, uint64_t offset,
                uint64_t size) {
        if (offset < extent_end(before) || !range_within(offset, size, before->after->offset))
                return false;

        delist(pool, before);
        *extent = (struct extent){ .before = before,
                                   .after = before->after,
                                   .offset = (uint32_t)offset,
                                   .size = (uint32_t)size,
                                   .retired = before->retired };
        list_init(&extent->link);
        extent->after->before = extent;
        before->after = extent;
        enlist(pool, before);
        enlist(pool, extent);
        return true;
}

static bool fits(const struct extent *extent, uint32_t size, uint32_t alignment) {
        return align_up(extent_end(extent), alignment) + size <= extent->after->offset;
}

static struct extent *find(struct pool *pool, uint32_t size, uint32_t alignment) {
        unsigned sure = class_of((uint64_t)size + alignment - POOL_QUANTUM) + 1, class;
        unsigned n_probes = 0;

        /* Only some holes of the lower classes fit, but they fit best. Without a few tries there, a
         * full heap could not reuse the hole that a buffer of the same size just left. */
        for (class = next_occupied(pool, class_of(size));
             class < min_u64(sure, POOL_CLASSES) && n_probes < PROBES_MAX;
             class = next_occupied(pool, class + 1))
                LIST_FOREACH (struct extent, extent, &pool->classes[class], link) {
                        if (fits(extent, size, alignment))
                                return extent;
                        if (++n_probes % (PROBES_MAX / 4) == 0)
                                break;
                }

        if (class < sure)
                class = next_occupied(pool, sure);
        return class < POOL_CLASSES ? LIST_FIRST(&pool->classes[class], struct extent, link) : NULL;
}

struct extent *pool_find(struct pool *pool, uint32_t size, uint32_t alignment,
                         uint32_t *ret_offset) {
        struct extent *before = find(pool, size, alignment);

        if (before)
                *ret_offset = (uint32_t)align_up(extent_end(before), alignment);
        return before;
}

uint64_t pool_hole_bound(const struct pool *pool) {
        for (unsigned word = ARRAY_SIZE(pool->occupied); word-- > 0;)
                if (pool->occupied[word]) {
                        unsigned top = word * 64 + 63 - __builtin_clzll(pool->occupied[word]);
                        unsigned shift = top < SUBCLASSES ? 0 : top / SUBCLASSES - 1;
                        uint64_t next_units = (uint64_t)(top + 1 - shift * SUBCLASSES) << shift;

                        return (next_units - 1) * POOL_QUANTUM;
                }
        return 0;
}

void pool_give_back(struct pool *pool, struct extent *extent) {
        struct extent *before = extent->before;

        delist(pool, extent);
        delist(pool, before);
        before->after = extent->after;
        before->after->before = before;
        extent->before = extent->after = NULL;
        enlist(pool, before);
}
