/* SPDX-License-Identifier: MIT */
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

static bool is_free(const struct extent *extent) {
        return extent && !list_is_empty(&extent->link);
}

static void enlist(struct pool *pool, struct extent *extent) {
        unsigned class = class_of(extent->size);

        if (extent->span->retired) {
                list_append(&pool->retired, &extent->link);
                return;
        }
        /* The most recently freed comes first: its pages are the likeliest to be mapped. */
        list_prepend(&pool->classes[class], &extent->link);
        pool->occupied[class / 64] |= UINT64_C(1) << (class % 64);
}

static void delist(struct pool *pool, struct extent *extent) {
        unsigned class = class_of(extent->size);

        list_remove(&extent->link);
        if (list_is_empty(&pool->classes[class]))
                pool->occupied[class / 64] &= ~(UINT64_C(1) << (class % 64));
}

void pool_init(struct pool *pool) {
        *pool = (struct pool){};
        for (size_t i = 0; i < POOL_CLASSES; i++)
                list_init(&pool->classes[i]);
        list_init(&pool->retired);
}

int pool_add_span(struct pool *pool, struct span *span, uint32_t size) {
        struct extent *extent = malloc(sizeof(*extent));

        if (!extent)
                return -ENOMEM;
        *extent = (struct extent){ .span = span, .size = size };
        list_init(&extent->link);
        *span = (struct span){ .first = extent };
        enlist(pool, extent);
        return 0;
}

void pool_retire_span(struct pool *pool, struct span *span) {
        span->retired = true;
        for (struct extent *extent = span->first; extent; extent = extent->after)
                if (is_free(extent)) {
                        delist(pool, extent);
                        enlist(pool, extent);
                }
}

void pool_remove_span(struct pool *pool, struct span *span) {
        while (span->first) {
                struct extent *extent = span->first;

                span->first = extent->after;
                delist(pool, extent);
                free(extent);
        }
}

/* Leaves @extent its first @size bytes and gives the rest to @rest. Neither is on a list. */
static void split(struct extent *extent, uint32_t size, struct extent *rest) {
        *rest = (struct extent){ .before = extent,
                                 .after = extent->after,
                                 .span = extent->span,
                                 .offset = extent->offset + size,
                                 .size = extent->size - size };
        list_init(&rest->link);
        if (rest->after)
                rest->after->before = rest;
        extent->after = rest;
        extent->size = size;
}

static void absorb_next(struct extent *extent) {
        struct extent *next = extent->after;

        extent->size += next->size;
        extent->after = next->after;
        if (extent->after)
                extent->after->before = extent;
        free(next);
}

int pool_take_at(struct pool *pool, struct extent *from, uint64_t offset, uint64_t size,
                 struct extent **ret) {
        struct extent *taken = from, *rest = NULL;

        if (!is_free(from) || offset < from->offset ||
            !range_within(offset - from->offset, size, from->size))
                return -ENOSPC;

        if (offset + size < (uint64_t)from->offset + from->size && !(rest = malloc(sizeof(*rest))))
                return -ENOMEM;
        if (offset > from->offset && !(taken = malloc(sizeof(*taken)))) {
                free(rest);
                return -ENOMEM;
        }

        delist(pool, from);
        if (taken != from) {
                split(from, (uint32_t)offset - from->offset, taken);
                enlist(pool, from);
        }
        if (rest) {
                split(taken, (uint32_t)size, rest);
                enlist(pool, rest);
        }
        *ret = taken;
        return 0;
}

static bool fits(const struct extent *extent, uint32_t size, uint32_t alignment) {
        return align_up(extent->offset, alignment) + size <=
               (uint64_t)extent->offset + extent->size;
}

static struct extent *find(struct pool *pool, uint32_t size, uint32_t alignment) {
        unsigned sure = class_of((uint64_t)size + alignment - POOL_QUANTUM) + 1, class;
        unsigned n_probes = 0;

        /* Only some extents of the lower classes fit, but they fit best. Without a few tries there,
         * a full heap could not reuse the hole that a buffer of the same size just left. */
        for (class = next_occupied(pool, class_of(size));
             class < min_u64(sure, POOL_CLASSES) && n_probes < PROBES_MAX;
             class = next_occupied(pool, class + 1))
                LIST_FOREACH (struct extent, extent, &pool->classes[class], link) {
                        if (fits(extent, size, alignment))
                                return extent;
                        if (++n_probes % (PROBES_MAX / 4) == 0)
                                break;
                }

        class = next_occupied(pool, sure);
        return class < POOL_CLASSES ? LIST_FIRST(&pool->classes[class], struct extent, link) : NULL;
}

int pool_take(struct pool *pool, uint32_t size, uint32_t alignment, struct extent **ret) {
        struct extent *extent = find(pool, size, alignment);

        if (!extent)
                return -ENOSPC;
        return pool_take_at(pool, extent, align_up(extent->offset, alignment), size, ret);
}

void pool_give_back(struct pool *pool, struct extent *extent) {
        if (is_free(extent->after)) {
                delist(pool, extent->after);
                absorb_next(extent);
        }
        if (is_free(extent->before)) {
                extent = extent->before;
                delist(pool, extent);
                absorb_next(extent);
        }
        enlist(pool, extent);
}
