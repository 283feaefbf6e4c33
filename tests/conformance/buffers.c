/* SPDX-License-Identifier: MIT */
#include <sys/mman.h>

#include "tests/conformance/target.h"
#include "tests/guards/probe.h"
#include "tests/support/sets.h"

static uintptr_t address_of(const shmc_buffer *b) {
        return (uintptr_t)shmc_buffer_address(b);
}

CONFORMANCE(buffers_of_every_size_keep_their_contents) {
        static const uint64_t sizes[] = { 0,    0,    1,    63,          64,         513,
                                          4095, 4096, 4097, 2 * MIB + 1, 8 * MIB + 1 };
        shmc_buffer *buffers[ARRAY_SIZE(sizes)];
        uint64_t sum = 0;

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                shmc_buffer *b = buffers[i] = ALLOC(t->c, sizes[i], .heap = t->heap);

                ASSERT_EQ(shmc_buffer_size(b), sizes[i]);
                ck_assert_str_eq(shmc_buffer_device(b), t->device);
                ck_assert(sizes[i] == 0 || address_of(b) != 0);
                ASSERT_EQ(address_of(b) % (t->is_host ? 64 : 512), 0);
                for (size_t j = 0; j < i; j++)
                        ck_assert_uint_ne(shmc_buffer_id(b), shmc_buffer_id(buffers[j]));
                fill(b, i + 1);
                sum += sizes[i];
        }
        ASSERT_EQ(heap_info(t->c, t->heap).used, sum);
        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                ASSERT_EQ(count_buffers(t), ARRAY_SIZE(sizes) - i);
                ASSERT_FILLED(buffers[i], i + 1);
                ck_assert_ptr_null(shmc_release(buffers[i]));
        }
}

/* What aclrtMalloc() adds before the 950, by the vendor's manual. */
static uint64_t with_padding(const struct target *t, uint64_t size) {
        return t->features & HAL_PADS_TAILS ? (size + 31) / 32 * 32 + 32 : size;
}

CONFORMANCE(the_padding_behind_a_buffer_is_its_own) {
        const uint64_t sizes[] = { 480, 481, 512, 512, t->granularity, 10 * MIB };
        shmc_set *draft = OPEN_DRAFT(t->c, "net", .heap = t->heap, .flags = SHMC_BUILD);
        shmc_buffer *buffers[ARRAY_SIZE(sizes) + 3];
        size_t n = ARRAY_SIZE(sizes);

        t->uses_quarantine = true;
        ASSERT_OK(shmc_alloc_many(t->c, n, sizes, SHMC_OPTIONS(alloc, .heap = t->heap), buffers));
        buffers[n++] = ALLOC(t->c, t->granularity, .heap = t->heap, .flags = SHMC_DEDICATED);
        buffers[n++] = ALLOC(t->c, 512, .heap = t->heap, .flags = SHMC_GUARD);
        buffers[n++] = set_alloc(draft, t->granularity);
        for (size_t i = 0; i < n; i++) {
                uint64_t padded = with_padding(t, shmc_buffer_size(buffers[i]));

                ck_assert_uint_le(padded, shmc_buffer_size(buffers[i]) + slack_after(buffers[i]));
                for (size_t j = 0; j < n; j++)
                        ck_assert(i == j || start_of(buffers[j]) - start_of(buffers[i]) >= padded);
        }
        shmc_release_many(n, buffers);
        shmc_set_close(draft);
}

CONFORMANCE(alignment_holds_in_every_mapping) {
        static const uint64_t kinds[] = { 0, SHMC_DEDICATED };
        shmc_buffer *buffers[22];
        shmc *other = CONNECT();

        for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
                for (size_t power = 0; power < ARRAY_SIZE(buffers); power++) {
                        uint64_t alignment = UINT64_C(1) << power;
                        shmc_buffer *import;

                        buffers[power] = ALLOC(t->c, 3, .heap = t->heap, .alignment = alignment,
                                               .flags = kinds[kind]);
                        import = IMPORT(other, EXPORT(buffers[power]));
                        ASSERT_EQ(address_of(buffers[power]) % alignment, 0);
                        ASSERT_EQ(address_of(import) % alignment, 0);
                        shmc_release(import);
                }
                shmc_release_many(ARRAY_SIZE(buffers), buffers);
                ASSERT_OK(shmc_sync(other));
                ASSERT_OK(shmc_sync(t->c));
        }
        ASSERT_ALLOC_FAILS(t->c, 3, -EINVAL, "alignment", .heap = t->heap, .alignment = 4 * MIB);
        ASSERT_ALLOC_FAILS(t->c, 3, -EINVAL, "alignment", .heap = t->heap, .alignment = 96);
        shmc_disconnect(other);
}

CONFORMANCE(copies_stay_inside_the_buffer) {
        shmc_buffer *b = ALLOC(t->c, 10, .heap = t->heap);
        char text[12] = "";

        ASSERT_OK(shmc_write(b, 0, "0123456789", 10));
        ASSERT_OK(shmc_write(b, 7, "ab", 2));
        ASSERT_OK(shmc_write(b, 10, "", 0));
        ASSERT_FAILS(shmc_write(b, 9, "xy", 2), -ERANGE, "10");
        ASSERT_FAILS(shmc_write(b, UINT64_MAX, "xy", 2), -ERANGE, "");
        ASSERT_FAILS(shmc_read(b, 0, text, 11), -ERANGE, "10");
        ASSERT_FAILS(shmc_read(b, 11, text, 0), -ERANGE, "");
        ASSERT_FAILS(shmc_read(b, 2, text, SIZE_MAX), -ERANGE, "");
        ck_assert_str_eq(text, "");

        ASSERT_OK(shmc_read(b, 5, text, 5));
        ck_assert_str_eq(text, "56ab9");
        if (t->is_host)
                ck_assert_mem_eq(shmc_buffer_address(b), "0123456ab9", 10);
        shmc_release(b);
}

/* With and without a mapping: the daemon clears the one, and the library may clear the other. */
CONFORMANCE(zero_clears_used_memory_and_nothing_else) {
        static const uint64_t kinds[] = { SHMC_ZERO, SHMC_ZERO | SHMC_NO_MAP };
        const uint64_t size = 20001;

        for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
                shmc_buffer *before = ALLOC(t->c, size, .heap = t->heap);
                shmc_buffer *b = ALLOC(t->c, size, .heap = t->heap);
                shmc_buffer *after = ALLOC(t->c, size, .heap = t->heap);
                shmc_buffer *tries[256], *views[ARRAY_SIZE(tries)];
                uintptr_t dirty = address_of(b);
                size_t n = 0;

                fill(before, 1);
                fill(b, 2);
                fill(after, 3);
                shmc_release(b);
                do {
                        ASSERT(n < ARRAY_SIZE(tries), "the released memory is never used again");
                        tries[n] = ALLOC(t->c, size, .heap = t->heap, .flags = kinds[kind]);
                        views[n] = IMPORT(t->c, EXPORT(tries[n]));
                        ASSERT_FILLED(views[n], 0);
                } while (address_of(views[n++]) != dirty);
                ASSERT_FILLED(before, 1);
                ASSERT_FILLED(after, 3);

                shmc_release_many(n, tries);
                shmc_release_many(n, views);
                shmc_release_many(2, (shmc_buffer *[]){ before, after });
        }
}

CONFORMANCE(dedicated_buffer_is_a_new_segment) {
        shmc_buffer *packed = ALLOC(t->c, 100, .heap = t->heap);
        uint64_t reserved = heap_info(t->c, t->heap).reserved;

        ASSERT_EQ(shmc_buffer_flags(packed) & ~(uint64_t)SHMC_GUARD, 0);
        for (int round = 0; round < 2; round++) {
                shmc_buffer *b = ALLOC(t->c, 100, .heap = t->heap, .flags = SHMC_DEDICATED);

                ck_assert(shmc_buffer_flags(b) & SHMC_DEDICATED);
                ASSERT_EQ(heap_info(t->c, t->heap).reserved, reserved + t->granularity);
                ASSERT_FILLED(b, 0);
                fill(b, 1);
                shmc_release(b);
                WAIT_UNTIL(heap_info(t->c, t->heap).reserved == reserved);
        }
        shmc_release(packed);
}

static size_t count_resident_pages(const shmc_buffer *b) {
        size_t n_pages = shmc_buffer_size(b) / page_size(), n = 0;
        uint8_t *pages = test_alloc(n_pages);

        ASSERT_SYS(mincore(shmc_buffer_address(b), shmc_buffer_size(b), pages));
        for (size_t i = 0; i < n_pages; i++)
                n += pages[i] & 1;
        return n;
}

CONFORMANCE(populate_faults_pages_in_and_keeps_contents) {
        shmc_buffer *buffers[4];

        buffers[0] = ALLOC(t->c, MIB, .heap = t->heap, .flags = SHMC_DEDICATED | SHMC_POPULATE);
        buffers[1] = ALLOC(t->c, MIB, .heap = t->heap, .flags = SHMC_DEDICATED);
        if (t->is_host) {
                ASSERT_EQ(count_resident_pages(buffers[0]), MIB / page_size());
                ASSERT_EQ(count_resident_pages(buffers[1]), 0);
        }
        buffers[2] = IMPORT(t->c, EXPORT(buffers[1]), .flags = SHMC_POPULATE | SHMC_READ_ONLY);
        if (t->is_host)
                ASSERT_EQ(count_resident_pages(buffers[2]), MIB / page_size());

        fill(buffers[0], 1);
        buffers[3] = IMPORT(t->c, EXPORT(buffers[0]), .flags = SHMC_POPULATE);
        ASSERT_FILLED(buffers[3], 1);
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
}

/* Packed beside a neighbour, and in a segment of its own. On the host that makes huge pages. */
CONFORMANCE(populating_a_large_buffer_touches_nothing_else) {
        shmc_buffer *neighbour = ALLOC(t->c, 1000, .heap = t->heap);

        fill(neighbour, 1);
        for (uint64_t size = 5 * MIB + page_size(); size < 16 * MIB; size *= 2) {
                shmc_buffer *b = ALLOC(t->c, size, .heap = t->heap, .alignment = page_size(),
                                       .flags = SHMC_POPULATE | SHMC_ZERO);
                shmc_buffer *reader = IMPORT(t->c, EXPORT(b), .flags = SHMC_READ_ONLY);

                if (t->is_host)
                        ASSERT_EQ(count_resident_pages(b), size / page_size());
                fill(b, 2);
                ASSERT_FILLED(reader, 2);
                shmc_release(reader);
                shmc_release(b);
        }
        ASSERT_FILLED(neighbour, 1);
        shmc_release(neighbour);
}

CONFORMANCE(unmapped_reference_needs_no_driver) {
        shmc_buffer *b = ALLOC(t->c, 100, .heap = t->heap, .flags = SHMC_NO_MAP | SHMC_ZERO);
        const char *token = EXPORT(b);
        shmc_buffer *second = IMPORT(t->c, token, .flags = SHMC_NO_MAP);
        char byte = 0;

        ck_assert_ptr_null(shmc_buffer_address(b));
        ck_assert_ptr_null(shmc_buffer_address(second));
        ck_assert(shmc_buffer_flags(b) & shmc_buffer_flags(second) & SHMC_NO_MAP);
        ASSERT_EQ(shmc_buffer_size(second), 100);
        ASSERT_FAILS(shmc_read(b, 0, &byte, 1), -EINVAL, "SHMC_NO_MAP");
        ASSERT_FAILS(shmc_write(b, 0, &byte, 1), -EINVAL, "SHMC_NO_MAP");
        ASSERT_EQ(count_mappings("libascend") + count_mappings("libcuda") +
                          count_mappings("memfd:shmd"),
                  0);

        shmc_release(b);
        b = IMPORT(t->c, token);
        ASSERT_FILLED(b, 0);
        ck_assert_uint_gt(count_mappings("libascend") + count_mappings("libcuda") +
                                  count_mappings("memfd:shmd"),
                          0);
        shmc_release(second);
        shmc_release(b);
}

CONFORMANCE(guarded_buffer_works_like_any_other) {
        static const uint64_t kinds[] = { SHMC_GUARD, SHMC_GUARD_FRONT };

        t->uses_quarantine = true;
        for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
                shmc_buffer *b =
                        ALLOC(t->c, 1001, .heap = t->heap, .flags = kinds[kind] | SHMC_ZERO);
                shmc_buffer *import = IMPORT(t->c, EXPORT(b));

                ck_assert(shmc_buffer_flags(b) & shmc_buffer_flags(import) & kinds[kind]);
                ASSERT_FILLED(b, 0);
                fill(b, 1);
                ASSERT_FILLED(import, 1);
                ASSERT_OK(shmc_check(import));
                shmc_release(import);
                shmc_release(b);
        }
}
