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
        struct extent slots[N_SLOTS];
        uint64_t seed;
};

static struct span *span_of(struct extent *extent) {
        while (extent->before)
                extent = extent->before;
        return CONTAINER_OF(extent, struct span, start);
}

static void mark(struct world *w, struct extent *extent, bool taken) {
        bool *flags = &w->taken[span_of(extent) - w->spans][extent->offset / POOL_QUANTUM];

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

/* The chain agrees with the model, and just the usable holes are listed. */
static void compare(const struct world *w) {
        for (size_t s = 0; s < N_SPANS; s++) {
                uint64_t offset = 0;

                for (const struct extent *e = &w->spans[s].start; e->after; e = e->after) {
                        ASSERT(e->after->before == e && e->offset == offset, "the chain is broken");
                        ASSERT_EQ(!list_is_empty(&e->link),
                                  extent_end(e) < e->after->offset && !w->spans[s].retired);
                        for (; offset < e->after->offset; offset += POOL_QUANTUM)
                                ASSERT_EQ(w->taken[s][offset / POOL_QUANTUM],
                                          offset < extent_end(e));
                }
                ASSERT_EQ(offset, SPAN_SIZE);
        }
}

static bool find_and_place(struct pool *pool, uint32_t size, uint32_t alignment,
                           struct extent *extent) {
        uint32_t offset;
        struct extent *before = pool_find(pool, size, alignment, &offset);

        ASSERT(!before || pool_place(pool, before, extent, offset, size), "that was no room");
        return before;
}

static void take(struct world *w, struct extent *slot) {
        uint32_t size =
                (1 + random_below(&w->seed, 2U << random_below(&w->seed, 11))) * POOL_QUANTUM;
        uint32_t alignment = POOL_QUANTUM << random_below(&w->seed, 8);

        if (!find_and_place(&w->pool, size, alignment, slot)) {
                /* A search in constant time may overlook a hole of the same size class. */
                ASSERT(largest_hole(w) < (size + alignment) * UINT64_C(17) / 16,
                       "no room for %" PRIu32 " bytes beside a hole of %" PRIu64, size,
                       largest_hole(w));
                return;
        }
        ASSERT_EQ(slot->size, size);
        ASSERT_EQ(slot->offset % alignment, 0);
        ASSERT(!span_of(slot)->retired, "it lies in a retired span");
        mark(w, slot, true);
}

/* As when the saved state is restored. */
static void take_at(struct world *w, struct extent *slot) {
        size_t s = random_below(&w->seed, N_SPANS), first = random_below(&w->seed, SPAN_UNITS);
        size_t n = 1 + random_below(&w->seed, 40);
        struct extent *before = &w->spans[s].start;
        bool is_free = first + n <= SPAN_UNITS && !memchr(&w->taken[s][first], true, n);

        while (before->after->offset <= first * POOL_QUANTUM)
                before = before->after;
        ASSERT_EQ(pool_place(&w->pool, before, slot, first * POOL_QUANTUM, n * POOL_QUANTUM),
                  is_free);
        if (!is_free)
                return;
        ASSERT_EQ(slot->offset, first * POOL_QUANTUM);
        ASSERT_EQ(slot->size, n * POOL_QUANTUM);
        mark(w, slot, true);
}

static void give_back(struct world *w, struct extent *slot) {
        mark(w, slot, false);
        pool_give_back(&w->pool, slot);
}

static void remove_span(struct world *w, struct span *span) {
        while (span->start.after != &span->end)
                give_back(w, span->start.after);
        pool_remove_span(&w->pool, span);
}

static void retire_or_renew(struct world *w, struct span *span) {
        if (!span->retired) {
                pool_retire_span(&w->pool, span);
                return;
        }
        remove_span(w, span);
        pool_add_span(&w->pool, span, SPAN_SIZE);
}

TEST(pool_follows_a_map_of_flags) {
        struct world *w = test_alloc(sizeof(*w));

        w->seed = test_seed(1);
        pool_init(&w->pool);
        for (size_t s = 0; s < N_SPANS; s++)
                pool_add_span(&w->pool, &w->spans[s], SPAN_SIZE);

        for (int step = 0; step < 30000; step++) {
                struct extent *slot = &w->slots[random_below(&w->seed, N_SLOTS)];
                uint64_t choice = random_below(&w->seed, 200);

                if (choice == 0) {
                        retire_or_renew(w, &w->spans[random_below(&w->seed, N_SPANS)]);
                } else if (extent_is_placed(slot)) {
                        give_back(w, slot);
                } else {
                        (choice < 30 ? take_at : take)(w, slot);
                }
                if (step % 50 != 0)
                        continue;
                compare(w);
                ck_assert_uint_ge(pool_hole_bound(&w->pool), largest_hole(w));
                ck_assert_uint_le(pool_hole_bound(&w->pool), largest_hole(w) * 17 / 16);
        }

        for (size_t s = 0; s < N_SPANS; s++)
                remove_span(w, &w->spans[s]);
        for (size_t i = 0; i < ARRAY_SIZE(w->pool.occupied); i++)
                ASSERT_EQ(w->pool.occupied[i], 0);
}

/* Up to the largest span there can be, so through every size class. */
TEST(full_pool_reuses_the_hole_that_was_just_left) {
        for (uint64_t size = POOL_QUANTUM; size < POOL_SPAN_MAX;
             size = align_up(size + 1 + size / 40, POOL_QUANTUM)) {
                struct extent extent, none;
                struct pool pool;
                struct span span;

                pool_init(&pool);
                pool_add_span(&pool, &span, (uint32_t)size);
                for (int round = 0; round < 2; round++) {
                        ASSERT_EQ(find_and_place(&pool, (uint32_t)size, 2 * MIB, &extent), true);
                        ASSERT_EQ(find_and_place(&pool, POOL_QUANTUM, POOL_QUANTUM, &none), false);
                        pool_give_back(&pool, &extent);
                }
                pool_remove_span(&pool, &span);
        }
}
