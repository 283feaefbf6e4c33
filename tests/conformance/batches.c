/* SPDX-License-Identifier: MIT */
#include "tests/conformance/target.h"

#define N SHMC_BATCH_MAX

CONFORMANCE(full_batch_spans_segments) {
        static shmc_buffer *buffers[N + 1], *imports[N + 1];
        static char tokens[N + 1][SHMC_TOKEN_MAX];
        static const char *pointers[N + 1];
        static uint64_t sizes[N + 1];
        const struct shmc_alloc_options *options = SHMC_OPTIONS(alloc, .heap = t->heap);
        shmc *other = CONNECT();

        for (size_t i = 0; i <= N; i++) {
                sizes[i] = i % 400 == 399 ? 9 * MIB : i * 13;
                pointers[i] = tokens[i % N];
        }
        ASSERT_OK(shmc_alloc_many(t->c, 0, sizes, options, buffers));
        ASSERT_FAILS(shmc_alloc_many(t->c, N + 1, sizes, options, buffers), -E2BIG, "1024");
        ASSERT_OK(shmc_alloc_many(t->c, N, sizes, options, buffers));
        buffers[N] = buffers[0];
        ASSERT_FAILS(shmc_export_many(N + 1, buffers, NULL, tokens), -E2BIG, "1024");
        ASSERT_OK(shmc_export_many(N, buffers, SHMC_OPTIONS(export, .flags = SHMC_ONCE), tokens));
        ASSERT_FAILS(shmc_import_many(other, N + 1, pointers, NULL, imports), -E2BIG, "1024");
        ASSERT_OK(shmc_import_many(other, N, pointers, NULL, imports));

        for (size_t i = 0; i < N; i++) {
                ASSERT_EQ(shmc_buffer_size(imports[i]), sizes[i]);
                ASSERT_EQ(shmc_buffer_id(imports[i]), shmc_buffer_id(buffers[i]));
                if (i % 16 == 15)
                        ASSERT_OK(shmc_write(buffers[i], sizes[i] - sizeof(i), &i, sizeof(i)));
        }
        shmc_release_many(N, buffers);
        ASSERT_EQ(count_buffers(t), N);
        for (size_t i = 15, mark; i < N; i += 16) {
                ASSERT_OK(shmc_read(imports[i], sizes[i] - sizeof(mark), &mark, sizeof(mark)));
                ASSERT_EQ(mark, i);
        }
        shmc_release_many(N + 1, imports); /* the last one is NULL */
        shmc_disconnect(other);
}

CONFORMANCE(batch_is_all_or_nothing) {
        static const uint64_t sizes[] = { 100, 20 * MIB, 20 * MIB };
        shmc_buffer *held = ALLOC(t->c, 32 * MIB, .heap = t->heap, .flags = SHMC_DEDICATED);
        shmc_buffer *packed, *results[3] = {};
        char tokens[2][SHMC_TOKEN_MAX] = {};
        const char *once, *revoked;

        ASSERT_FAILS(shmc_alloc_many(t->c, 3, sizes, SHMC_OPTIONS(alloc, .heap = t->heap), results),
                     -EDQUOT, t->heap);
        ASSERT_EQ(count_buffers(t), 1);

        packed = ALLOC(t->c, 100, .heap = t->heap);
        ASSERT_FAILS(shmc_export_many(2, (shmc_buffer *[]){ held, packed },
                                      SHMC_OPTIONS(export, .flags = SHMC_ANY_USER | SHMC_HOLD),
                                      tokens),
                     -EINVAL, "SHMC_DEDICATED");
        ck_assert_str_eq(tokens[0], "");
        shmc_release(held);
        ASSERT_EQ(count_buffers(t), 1);

        once = EXPORT(packed, .flags = SHMC_ONCE);
        revoked = EXPORT(packed);
        ASSERT_OK(shmc_revoke(t->c, revoked));
        shmc_release(packed);
        ASSERT_FAILS(shmc_import_many(t->c, 2, STRINGS(once, revoked), NULL, results), -ESTALE, "");
        ASSERT_FAILS(shmc_import_many(t->c, 2, STRINGS(once, once), NULL, results), -ESTALE, "");
        ASSERT_FAILS(shmc_import_many(t->c, 2, STRINGS(once, "junk"), NULL, results), -EINVAL,
                     "token");
        ck_assert(!results[0] && !results[1] && !results[2]);
        shmc_release(IMPORT(t->c, once));
}
