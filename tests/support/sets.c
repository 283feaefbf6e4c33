/* SPDX-License-Identifier: MIT */
#include "tests/support/sets.h"

shmc_buffer *set_alloc(shmc_set *draft, uint64_t size) {
        shmc_buffer *b = NULL;

        ASSERT_OK(shmc_set_alloc(draft, size, &b));
        return b;
}

shmc_buffer *add_filled(shmc_set *draft, const char *key, uint64_t size, uint64_t seed,
                        const char *meta) {
        shmc_buffer *b = set_alloc(draft, size);

        fill(b, seed);
        ASSERT_OK(shmc_set_add(draft, key, b, 0, size, meta));
        return b;
}

shmc_buffer *buffer_of(shmc_set *s, const char *key) {
        const struct shmc_entry *entry = shmc_set_find(s, key);

        ASSERT(entry, "the set has no entry \"%s\"", key);
        return entry->buffer;
}

uint64_t commit_and_close(shmc_set *draft) {
        uint64_t version;

        ASSERT_OK(shmc_set_commit(draft));
        version = shmc_set_version(draft);
        ck_assert_uint_gt(version, 0);
        shmc_set_close(draft);
        return version;
}

shmc_set *build_sample(shmc_set *draft, uint64_t seed) {
        shmc_buffer *weight = add_filled(draft, "weight", 70001, seed, SAMPLE_META);

        add_filled(draft, "bias", 300, seed + 1000, NULL);
        ASSERT_OK(shmc_set_add(draft, "weight/tail", weight, 70000, 1, "größe\n"));
        return draft;
}

void assert_sample(shmc_set *s, uint64_t seed) {
        static const struct shmc_entry expected[] = {
                { "weight", SAMPLE_META, .size = 70001 },
                { "bias", "", .size = 300 },
                { "weight/tail", "größe\n", .offset = 70000, .size = 1 },
        };

        ASSERT_EQ(shmc_set_count(s), ARRAY_SIZE(expected));
        for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
                const struct shmc_entry *entry = shmc_set_entry(s, i);

                ASSERT(entry && entry == shmc_set_find(s, expected[i].key), "%s is out of place",
                       expected[i].key);
                ck_assert_str_eq(entry->key, expected[i].key);
                ck_assert_str_eq(entry->meta, expected[i].meta);
                ASSERT_EQ(entry->offset, expected[i].offset);
                ASSERT_EQ(entry->size, expected[i].size);
                ASSERT_EQ(entry->address,
                          (uintptr_t)shmc_buffer_address(entry->buffer) + entry->offset);
        }
        ck_assert_ptr_eq(buffer_of(s, "weight"), buffer_of(s, "weight/tail"));
        ASSERT_FILLED(buffer_of(s, "weight"), seed);
        ASSERT_FILLED(buffer_of(s, "bias"), seed + 1000);
}

uint64_t assert_newest(shmc *c, const char *heap, const char *name, uint64_t seed) {
        shmc_set *s = OPEN_VERSION(c, name, .heap = heap);
        uint64_t version = shmc_set_version(s);

        assert_sample(s, seed);
        shmc_set_close(s);
        return version;
}

static int tally(const struct msg_set_row *row, const struct msg_holder holders[], void *counts) {
        ck_assert_uint_le(row->state, PROTO_VERSION_OLD);
        ((size_t *)counts)[row->state]++;
        return 0;
}

size_t count_versions(shmc *c, const char *heap, uint32_t state) {
        size_t counts[PROTO_VERSION_OLD + 1] = {};

        ASSERT_OK(inspect_sets(c, heap, tally, counts));
        return counts[state];
}

void announce_wait(struct child *parent) {
        meet(parent);
        tell(parent, "asking");
}

void let_wait(struct child *child, shmc *c) {
        meet(child);
        hear(child);
        wait_until_asleep(child->pid);
        ASSERT_OK(shmc_sync(c));
}
