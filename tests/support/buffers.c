/* SPDX-License-Identifier: MIT */
#include "tests/support/buffers.h"

struct shmc_heap_info heap_info(shmc *c, const char *heap) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };

        ASSERT_OK(shmc_heap_get_info(c, heap, &info));
        return info;
}

static uint64_t *make_contents(size_t size, uint64_t seed) {
        size_t n_words = size / sizeof(uint64_t) + 1;
        uint64_t *words = calloc(n_words, sizeof(*words));

        ASSERT(words, "out of memory");
        for (size_t i = 0; seed != 0 && i < n_words; i++)
                words[i] = scramble(seed) + i * UINT64_C(0x9e3779b97f4a7c15);
        return words;
}

void fill(shmc_buffer *b, uint64_t seed) {
        size_t size = shmc_buffer_size(b);
        CLEANUP_FREE uint64_t *contents = make_contents(size, seed);

        ASSERT_OK(shmc_write(b, 0, contents, size));
}

bool is_filled(shmc_buffer *b, uint64_t seed) {
        size_t size = shmc_buffer_size(b);
        CLEANUP_FREE uint64_t *expected = make_contents(size, seed);
        /* Starts out different, so that a read that copies nothing cannot pass. */
        CLEANUP_FREE uint64_t *actual = make_contents(size, ~seed);

        ASSERT_OK(shmc_read(b, 0, actual, size));
        return memcmp(actual, expected, size) == 0;
}
