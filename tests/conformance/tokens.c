/* SPDX-License-Identifier: MIT */
#include "tests/conformance/target.h"

#define SAFE_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

static shmc_buffer *filled_buffer(const struct target *t, uint64_t flags) {
        shmc_buffer *b = ALLOC(t->c, 5000, .heap = t->heap, .flags = flags);

        fill(b, 1);
        return b;
}

static void assert_gives_contents(const struct target *t, const char *token) {
        shmc_buffer *b = IMPORT(t->c, token);

        ASSERT_EQ(strspn(token, SAFE_CHARACTERS), strlen(token));
        ck_assert_int_ne(token[0], '-');
        ASSERT_FILLED(b, 1);
        shmc_release(b);
}

CONFORMANCE(plain_token_lives_as_long_as_its_buffer) {
        shmc_buffer *b = filled_buffer(t, 0);
        const char *token = EXPORT(b), *revoked = EXPORT(b);
        shmc_buffer *import = IMPORT(t->c, revoked);

        ck_assert_ptr_ne(import, b);
        ASSERT_EQ(shmc_buffer_id(import), shmc_buffer_id(b));
        shmc_release(b);
        ASSERT_OK(shmc_revoke(t->c, revoked));
        ASSERT_IMPORT_FAILS(t->c, revoked, -ESTALE, "");
        ASSERT_FAILS(shmc_revoke(t->c, revoked), -ESTALE, "");
        ASSERT_FILLED(import, 1);
        assert_gives_contents(t, token);

        shmc_release(import);
        ASSERT_EQ(count_buffers(t), 0);
        b = filled_buffer(t, 0); /* most likely in the same place */
        ASSERT_IMPORT_FAILS(t->c, token, -ESTALE, "");
        shmc_release(b);
}

CONFORMANCE(holding_token_keeps_the_buffer_until_revoked) {
        shmc_buffer *b = filled_buffer(t, 0);
        const char *token = EXPORT(b, .flags = SHMC_HOLD);

        shmc_release(b);
        ASSERT_OK(shmc_sync(t->c));
        assert_gives_contents(t, token);
        assert_gives_contents(t, token);
        ASSERT_EQ(count_buffers(t), 1);
        ASSERT_OK(shmc_revoke(t->c, token));
        ASSERT_EQ(count_buffers(t), 0);
        ASSERT_IMPORT_FAILS(t->c, token, -ESTALE, "");
}

CONFORMANCE(one_time_token_passes_its_reference_on) {
        shmc_buffer *b = filled_buffer(t, 0);
        const char *token = EXPORT(b, .flags = SHMC_ONCE);

        ASSERT_EXPORT_FAILS(b, -EINVAL, "SHMC_ONCE", .flags = SHMC_ONCE | SHMC_HOLD);
        shmc_release(b);
        ASSERT_EQ(count_buffers(t), 1);
        b = IMPORT(t->c, token);
        ASSERT_IMPORT_FAILS(t->c, token, -ESTALE, "");
        ASSERT_FILLED(b, 1);
        shmc_release(b);
        ASSERT_EQ(count_buffers(t), 0);
}

CONFORMANCE(every_kind_of_token_expires) {
        shmc_buffer *kept = filled_buffer(t, 0), *b = filled_buffer(t, 0);
        const char *lasting = EXPORT(kept, .ttl_usec = SHMC_FOREVER - 1);
        const char *tokens[] = {
                EXPORT(kept, .ttl_usec = 1),
                EXPORT(b, .ttl_usec = 10 * USEC_PER_MSEC, .flags = SHMC_HOLD),
                EXPORT(b, .ttl_usec = 10 * USEC_PER_MSEC, .flags = SHMC_ONCE),
        };

        shmc_release(b);
        WAIT_UNTIL(count_buffers(t) == 1);
        for (size_t i = 0; i < ARRAY_SIZE(tokens); i++)
                ASSERT_IMPORT_FAILS(t->c, tokens[i], -ESTALE, "");
        assert_gives_contents(t, lasting);
        shmc_release(kept);
}

CONFORMANCE(read_only_is_passed_on) {
        shmc_buffer *b = filled_buffer(t, 0), *readers[3];

        readers[0] = IMPORT(t->c, EXPORT(b, .flags = SHMC_READ_ONLY));
        readers[1] = IMPORT(t->c, EXPORT(b), .flags = SHMC_READ_ONLY);
        readers[2] = IMPORT(t->c, EXPORT(readers[1]));
        ck_assert(!(shmc_buffer_flags(b) & SHMC_READ_ONLY));
        fill(b, 2);
        for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
                ck_assert(shmc_buffer_flags(readers[i]) & SHMC_READ_ONLY);
                ASSERT_FAILS(shmc_write(readers[i], 0, "x", 1), -EACCES, "read-only");
                ASSERT_FILLED(readers[i], 2);
        }
        shmc_release_many(ARRAY_SIZE(readers), readers);
        shmc_release(b);
}

CONFORMANCE(tokens_for_strangers_need_a_dedicated_buffer) {
        struct shmc_heap_options *options =
                SHMC_OPTIONS(heap, .device = t->device, .flags = SHMC_FABRIC);
        shmc_buffer *packed = filled_buffer(t, 0), *b = filled_buffer(t, SHMC_DEDICATED);

        ASSERT_EXPORT_FAILS(packed, -EINVAL, "SHMC_DEDICATED", .flags = SHMC_ANY_USER);
        assert_gives_contents(t, EXPORT(b, .flags = SHMC_ANY_USER));
        ck_assert_int_lt(shmc_export(b, SHMC_OPTIONS(export, .flags = SHMC_FABRIC),
                                     test_alloc(SHMC_TOKEN_MAX)),
                         0);
        shmc_release_many(2, (shmc_buffer *[]){ packed, b });

        if (t->model)
                ASSERT_EQ(!!(t->features & HAL_FABRIC), strcmp(t->model, "910c") == 0);
        if (!(t->features & HAL_FABRIC)) {
                ASSERT_FAILS(shmc_heap_create(t->c, t->other_heap, options), -EOPNOTSUPP,
                             t->device);
                return;
        }
        ASSERT_OK(shmc_heap_create(t->c, t->other_heap, options));
        packed = ALLOC(t->c, 100, .heap = t->other_heap);
        b = ALLOC(t->c, 100, .heap = t->other_heap, .flags = SHMC_DEDICATED);
        fill(b, 1);
        ASSERT_EXPORT_FAILS(packed, -EINVAL, "SHMC_DEDICATED", .flags = SHMC_FABRIC);
        ASSERT_EXPORT_FAILS(b, -EINVAL, "one-time", .flags = SHMC_FABRIC | SHMC_ONCE);
        ASSERT_EXPORT_FAILS(b, -EINVAL, "read-only", .flags = SHMC_FABRIC | SHMC_READ_ONLY);
        assert_gives_contents(t, EXPORT(b, .flags = SHMC_FABRIC));
        shmc_release_many(2, (shmc_buffer *[]){ packed, b });
}
