/* SPDX-License-Identifier: MIT */
#include "tests/conformance/target.h"

#define SHORT_WAIT_USEC (20 * USEC_PER_MSEC)

CONFORMANCE(quota_bounds_the_bytes_in_segments) {
        const struct shmc_alloc_options *options = SHMC_OPTIONS(alloc, .heap = t->heap);
        shmc_buffer *buffers[TARGET_HEAP_SIZE / MIB + 1];
        struct shmc_heap_info full, after;
        uint64_t start;
        size_t n = 0;

        while (n < ARRAY_SIZE(buffers) && shmc_alloc(t->c, MIB, options, &buffers[n]) >= 0)
                n++;
        full = heap_info(t->c, t->heap);
        ck_assert_uint_gt(n, ARRAY_SIZE(buffers) * 3 / 4);
        ASSERT_EQ(full.n_buffers, n);
        ASSERT_EQ(full.used, n * MIB);
        ck_assert_uint_le(full.used, full.reserved);
        ck_assert_uint_le(full.reserved, TARGET_HEAP_SIZE);

        ASSERT_ALLOC_FAILS(t->c, MIB, -EDQUOT, t->heap, .heap = t->heap);
        start = now_usec();
        ASSERT_ALLOC_FAILS(t->c, MIB, -EDQUOT, t->heap, .heap = t->heap,
                           .wait_usec = SHORT_WAIT_USEC);
        ck_assert_uint_ge(now_usec() - start, SHORT_WAIT_USEC);
        ASSERT_ALLOC_FAILS(t->c, TARGET_HEAP_SIZE + 1, -EDQUOT, t->heap, .heap = t->heap,
                           .wait_usec = SHMC_FOREVER);
        after = heap_info(t->c, t->heap);
        ck_assert_mem_eq(&after, &full, sizeof(full));

        /* The empty segments must make way at once. */
        shmc_release_many(n, buffers);
        if (!t->is_host)
                ASSERT_OK(shmc_sync(t->c));
        buffers[0] = ALLOC(t->c, filling(TARGET_HEAP_SIZE), .heap = t->heap);
        ASSERT_EQ(heap_info(t->c, t->heap).reserved, TARGET_HEAP_SIZE);
        shmc_release(buffers[0]);
}

static void wait_for_room(struct child *parent, void *argument) {
        const struct target *t = argument;
        shmc *c = CONNECT();
        shmc_buffer *b;

        meet(parent);
        tell(parent, "asking");
        b = ALLOC(c, filling(TARGET_HEAP_SIZE), .heap = t->heap, .wait_usec = SHMC_FOREVER);
        tell_number(parent, now_usec());
        shmc_release(b);
}

CONFORMANCE(waiters_get_room_in_turn) {
        struct child *waiters[] = { child_start(wait_for_room, t), child_start(wait_for_room, t) };
        shmc_buffer *b = ALLOC(t->c, filling(TARGET_HEAP_SIZE), .heap = t->heap);
        uint64_t released;

        for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
                meet(waiters[i]);
                hear(waiters[i]);
                wait_until_asleep(waiters[i]->pid);
        }
        ASSERT_OK(shmc_sync(t->c));
        released = now_usec();
        shmc_release(b);
        for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
                ck_assert_uint_ge(hear_number(waiters[i]), released);
                child_join(waiters[i]);
        }
}
