/* SPDX-License-Identifier: MIT */
#include "daemon/model/pool.h"
#include "tests/support/asserts.h"

#define N_SPANS 4
#define SPAN_UNITS 2048
#define SPAN_SIZE (SPAN_UNITS * POOL_QUANTUM)
#define N_SLOTS 96

/* The model is a flag per quantum. */
struct world {
        struct pool pool;
        struct span spans[N_SPANS];
        bool taken[N_SPANS][SPAN_UNITS];
        struct extent *slots[N_SLOTS];
        uint64_t seed;
};

static void mark(struct world *w, const struct extent *extent, bool taken) {
        bool *flags = &w->taken[extent->span - w->spans][extent->offset / POOL_QUANTUM];

        ASSERT(range_within(extent->offset, extent->size, SPAN_SIZE), "it leaves its span");
        for (size_t i = 0; i < extent->size / POOL_QUANTUM; i++) {
                ASSERT(flags[i] != taken, "two extents overlap");
                flags[i] = taken;
        }
}

static uint64_t largest_hole(const struct world *w) {
        uint64_t largest = 0;

        for (size_t s = 0; s < N_SPANS; s++)
                for (size_t i = 0, run = 0; !w->spans[s].retired && i < SPAN_UNITS; i++) {
                        run = w->taken[s][i] ? 0 : run + 1;
                        largest = max_u64(largest, run * POOL_QUANTUM);
                }
        return largest;
}

/* Extents tile each span, agree with the model, and no two free ones touch. */
static void compare(const struct world *w) {
        for (size_t s = 0; s < N_SPANS; s++) {
                const struct extent *before = NULL;
                uint64_t offset = 0;

                for (const struct extent *e = w->spans[s].first; e; before = e, e = e->after) {
                        bool taken = list_is_empty(&e->link);

                        ASSERT(e->before == before && e->offset == offset && e->size > 0,
                               "the chain is broken");
                        ASSERT(taken || !before || list_is_empty(&before->link),
                               "two holes have not merged");
                        for (; offset < e->offset + e->size; offset += POOL_QUANTUM)
                                ASSERT_EQ(w->taken[s][offset / POOL_QUANTUM], taken);
                }
                ASSERT_EQ(offset, SPAN_SIZE);
        }
}

static void take(struct world *w, struct extent **slot) {
        uint32_t size =
                (1 + random_below(&w->seed, 2U << random_below(&w->seed, 11))) * POOL_QUANTUM;
        uint32_t alignment = POOL_QUANTUM << random_below(&w->seed, 8);
        int r = pool_take(&w->pool, size, alignment, slot);

        if (r < 0) {
                /* A search in constant time may overlook a hole of the same size class. */
                ASSERT_EQ(r, -ENOSPC);
                ASSERT(largest_hole(w) < (size + alignment) * UINT64_C(17) / 16,
                       "no room for %" PRIu32 " bytes beside a hole of %" PRIu64, size,
                       largest_hole(w));
                return;
        }
        ASSERT_EQ((*slot)->size, size);
        ASSERT_EQ((*slot)->offset % alignment, 0);
        ASSERT(!(*slot)->span->retired, "it lies in a retired span");
        mark(w, *slot, true);
}

/* As when the saved state is restored. */
static void take_at(struct world *w, struct extent **slot) {
        size_t s = random_below(&w->seed, N_SPANS), first = random_below(&w->seed, SPAN_UNITS);
        size_t n = 1 + random_below(&w->seed, 40);
        struct extent *from = w->spans[s].first;
        bool is_free = first + n <= SPAN_UNITS && !memchr(&w->taken[s][first], true, n);

        while (from->offset + from->size <= first * POOL_QUANTUM)
                from = from->after;
        ASSERT_EQ(pool_take_at(&w->pool, from, first * POOL_QUANTUM, n * POOL_QUANTUM, slot),
                  is_free ? 0 : -ENOSPC);
        if (!is_free)
                return;
        ASSERT_EQ((*slot)->offset, first * POOL_QUANTUM);
        ASSERT_EQ((*slot)->size, n * POOL_QUANTUM);
        mark(w, *slot, true);
}

static void retire_or_renew(struct world *w, struct span *span) {
        if (!span->retired) {
                pool_retire_span(&w->pool, span);
                return;
        }
        for (size_t i = 0; i < N_SLOTS; i++)
                if (w->slots[i] && w->slots[i]->span == span)
                        mark(w, TAKE(w->slots[i]), false);
        pool_remove_span(&w->pool, span);
        ASSERT_EQ(pool_add_span(&w->pool, span, SPAN_SIZE), 0);
}

TEST(pool_follows_a_map_of_flags) {
        struct world *w = test_alloc(sizeof(*w));

        w->seed = test_seed(1);
        pool_init(&w->pool);
        for (size_t s = 0; s < N_SPANS; s++)
                ASSERT_EQ(pool_add_span(&w->pool, &w->spans[s], SPAN_SIZE), 0);

        for (int step = 0; step < 30000; step++) {
                struct extent **slot = &w->slots[random_below(&w->seed, N_SLOTS)];
                uint64_t choice = random_below(&w->seed, 200);

                if (choice == 0) {
                        retire_or_renew(w, &w->spans[random_below(&w->seed, N_SPANS)]);
                } else if (*slot) {
                        mark(w, *slot, false);
                        pool_give_back(&w->pool, TAKE(*slot));
                } else {
                        (choice < 30 ? take_at : take)(w, slot);
                }
                if (step % 50 == 0)
                        compare(w);
        }

        for (size_t s = 0; s < N_SPANS; s++)
                pool_remove_span(&w->pool, &w->spans[s]);
        for (size_t i = 0; i < ARRAY_SIZE(w->pool.occupied); i++)
                ASSERT_EQ(w->pool.occupied[i], 0);
        ASSERT(list_is_empty(&w->pool.retired), "an extent is left");
}

/* Up to the largest span there can be, so through every size class. */
TEST(full_pool_reuses_the_hole_that_was_just_left) {
        for (uint64_t size = POOL_QUANTUM; size < 4 * GIB;
             size = align_up(size + 1 + size / 40, POOL_QUANTUM)) {
                struct extent *extent, *none;
                struct pool pool;
                struct span span;

                pool_init(&pool);
                ASSERT_EQ(pool_add_span(&pool, &span, (uint32_t)size), 0);
                for (int round = 0; round < 2; round++) {
                        ASSERT_EQ(pool_take(&pool, (uint32_t)size, 2 * MIB, &extent), 0);
                        ASSERT_EQ(pool_take(&pool, POOL_QUANTUM, POOL_QUANTUM, &none), -ENOSPC);
                        pool_give_back(&pool, extent);
                }
                pool_remove_span(&pool, &span);
        }
}
