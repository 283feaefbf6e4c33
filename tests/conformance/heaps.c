/* SPDX-License-Identifier: MIT */
#include "tests/conformance/target.h"

CONFORMANCE(heap_reports_its_settings) {
        struct shmc_heap_info info = heap_info(t->c, t->heap);

        ck_assert_str_eq(info.device, t->device);
        ASSERT_EQ(info.max_size, TARGET_HEAP_SIZE);
        ASSERT_EQ(info.flags | info.reserved | info.used | info.n_buffers, 0);
        ASSERT_EQ(info.uid, geteuid());
        ASSERT_EQ(info.gid, getegid());
        ASSERT_EQ(info.mode, 0600);

        CREATE_HEAP(t->c, t->other_heap, .device = t->device, .max_size = t->granularity + 1,
                    .mode = 0660, .owner = "4001", .group = "4002", .flags = SHMC_GUARD);
        info = heap_info(t->c, t->other_heap);
        ASSERT_EQ(info.max_size, 2 * t->granularity);
        ASSERT_EQ(info.flags, SHMC_GUARD);
        ASSERT_EQ(info.uid, 4001);
        ASSERT_EQ(info.gid, 4002);
        ASSERT_EQ(info.mode, 0660);

        ASSERT_OK(shmc_heap_remove(t->c, t->other_heap));
        CREATE_HEAP(t->c, t->other_heap, .device = t->device);
        ASSERT_EQ(heap_info(t->c, t->other_heap).max_size,
                  align_up(device_info(t->c, t->device).capacity, t->granularity));
}

CONFORMANCE(heap_goes_only_when_empty) {
        const char *heap = t->other_heap;
        const char *token;
        shmc_buffer *b;

        CREATE_HEAP(t->c, heap, .device = t->device);
        ASSERT_FAILS(shmc_heap_create(t->c, heap, SHMC_OPTIONS(heap, .device = t->device)), -EEXIST,
                     heap);
        b = ALLOC(t->c, 100, .heap = heap);
        ASSERT_FAILS(shmc_heap_remove(t->c, heap), -EBUSY, heap);
        token = EXPORT(b, .flags = SHMC_HOLD);
        shmc_release(b);
        ASSERT_FAILS(shmc_heap_remove(t->c, heap), -EBUSY, heap);

        ASSERT_OK(shmc_revoke(t->c, token));
        ASSERT_OK(shmc_sync(t->c));
        ASSERT_OK(shmc_heap_remove(t->c, heap));
        ASSERT_FAILS(shmc_heap_remove(t->c, heap), -ENOENT, heap);
        ASSERT_ALLOC_FAILS(t->c, 100, -ENOENT, heap, .heap = heap);
}

CONFORMANCE(own_heap_has_two_names) {
        const char *own = format("@%s", t->device), *listed = format("%u%s", geteuid(), own);
        struct shmc_heap_info before;
        shmc_buffer *b = NULL;
        int r;

        r = shmc_alloc(t->c, 100, SHMC_OPTIONS(alloc, .heap = own, .flags = SHMC_DEDICATED), &b);
        if (r == -EACCES && strstr(shmc_last_error(), "UserQuota"))
                test_skip("own heaps are turned off");
        ASSERT_OK(r);
        ck_assert_str_eq(shmc_buffer_device(b), t->device);

        before = heap_info(t->c, listed);
        ck_assert_str_eq(before.device, t->device);
        ASSERT_EQ(before.uid, geteuid());
        ASSERT_EQ(before.mode, 0600);
        shmc_release(b);
        ASSERT_EQ(heap_info(t->c, own).used, before.used - 100);
}

CONFORMANCE(readers_need_trust_where_read_only_is_not_enforced) {
        struct shmc_heap_options *options = SHMC_OPTIONS(heap, .device = t->device, .mode = 0640);
        const uint64_t to_any_reader = SHMC_ANY_USER | SHMC_READ_ONLY;
        shmc_buffer *b = ALLOC(t->c, 100, .heap = t->heap, .flags = SHMC_DEDICATED);

        if (t->is_host) {
                EXPORT(b, .flags = to_any_reader);
        } else {
                ASSERT_EXPORT_FAILS(b, -EOPNOTSUPP, "", .flags = to_any_reader);
                ASSERT_FAILS(shmc_heap_create(t->c, t->other_heap, options), -EOPNOTSUPP, "");
                options->flags = SHMC_TRUST_READERS;
        }
        shmc_release(b);

        ASSERT_OK(shmc_heap_create(t->c, t->other_heap, options));
        b = ALLOC(t->c, 100, .heap = t->other_heap, .flags = SHMC_DEDICATED);
        EXPORT(b, .flags = to_any_reader);
        shmc_release(b);
}

CONFORMANCE(contents_never_come_from_another_heap) {
        static const uint64_t sizes[] = { 100000, 9 * MIB };

        CREATE_HEAP(t->c, t->other_heap, .device = t->device);
        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                shmc_buffer *b = ALLOC(t->c, sizes[i], .heap = t->heap);

                fill(b, 1);
                shmc_release(b);
                ASSERT_OK(shmc_sync(t->c));
                b = ALLOC(t->c, sizes[i], .heap = t->other_heap);
                ASSERT_FILLED(b, 0);
                shmc_release(b);
        }
}
