/* SPDX-License-Identifier: MIT */

/* What a resume does not count as layout: the entries' order, and the metadata. */

#include <string.h>

#include "tests/support/harness.h"
#include "tests/support/sets.h"

#define METADATA "__metadata__"
#define N_KEYS 31 /* with the metadata, they fill the table's first arrays */

struct metadata {
        const char *meta; /* NULL if there is none */
        uint64_t size;    /* if it has a buffer of its own */
        bool comes_first;
};

static void add_metadata(shmc_set *draft, shmc_buffer *data, struct metadata metadata,
                         uint64_t seed) {
        if (metadata.size > 0)
                add_filled(draft, METADATA, metadata.size, seed + 1, metadata.meta);
        else if (metadata.meta)
                ASSERT_OK(shmc_set_add(draft, METADATA, data, 0, 0, metadata.meta));
}

/* The seed also rotates the keys. */
static shmc_set *publish(shmc *c, const char *heap, struct metadata metadata, uint64_t seed) {
        shmc_set *draft = OPEN_DRAFT(c, "net", .heap = heap, .flags = SHMC_REPLACE);
        shmc_buffer *data = set_alloc(draft, N_KEYS);

        fill(data, seed);
        if (metadata.comes_first)
                add_metadata(draft, data, metadata, seed);
        for (uint64_t i = seed; i < seed + N_KEYS; i++)
                ASSERT_OK(shmc_set_add(draft, format("%" PRIu64, i % N_KEYS), data, i % N_KEYS, 1,
                                       "meta"));
        if (!metadata.comes_first)
                add_metadata(draft, data, metadata, seed);
        ASSERT_OK(shmc_set_commit(draft));
        return draft;
}

/* It was opened with seed 0. */
static void assert_shows(shmc_set *s, struct metadata metadata, uint64_t seed, bool is_mapped) {
        const struct shmc_entry *found = shmc_set_find(s, METADATA);
        size_t n_others = 0, n = shmc_set_count(s);

        ASSERT_EQ(n, N_KEYS + (metadata.meta != NULL));
        for (size_t i = 0; i < n; i++)
                if (shmc_set_entry(s, i) != found)
                        ck_assert_str_eq(shmc_set_entry(s, i)->key, format("%zu", n_others++));
        ASSERT(n_others == N_KEYS && !shmc_set_entry(s, n), "the entries are not those counted");

        ck_assert_pstr_eq(found ? found->meta : NULL, metadata.meta);
        if (found) {
                ASSERT_EQ(found->size, metadata.size);
                ck_assert_ptr_eq(found->address, shmc_buffer_address(found->buffer));
        }
        if (is_mapped)
                ASSERT_FILLED(buffer_of(s, "0"), seed);
        if (is_mapped && metadata.size > 0)
                ASSERT_FILLED(found->buffer, seed + 1);
}

TEST(resume_takes_any_order_and_any_metadata, .n_loops = 3) {
        static const struct metadata kinds[] = {
                {},
                { "{\"step\":\"9\"}", .comes_first = true },
                { .meta = "{\"step\":\"10\"}" },
                { "", .size = 70000, .comes_first = true },
                { "", .size = 90000 },
        };
        const char *heap = _i == 2 ? "@ascend:0" : "@host";
        shmc *c = daemon_connect(DAEMON_START(.model = _i == 2 ? "910b" : NULL));

        for (size_t from = 0; from < ARRAY_SIZE(kinds); from++) {
                shmc_set *builder = publish(c, heap, kinds[from], 0);
                shmc_set *s =
                        OPEN_VERSION(c, "net", .heap = heap, .flags = _i == 1 ? SHMC_NO_MAP : 0);
                const struct shmc_entry *entry = shmc_set_find(s, "7");
                void *address = entry->address;

                for (uint64_t seed = 1; seed <= ARRAY_SIZE(kinds) + 1; seed++) {
                        struct metadata next = kinds[(from + 2 * (seed - 1)) % ARRAY_SIZE(kinds)];

                        if (seed == 3)
                                ASSERT_OK(shmc_set_suspend(s));
                        shmc_set_close(publish(c, heap, next, seed));
                        ASSERT_OK(shmc_set_resume(s, NULL));
                        ASSERT_OK(shmc_set_resume(builder, NULL));
                        assert_shows(s, next, seed, _i != 1);
                        assert_shows(builder, next, seed, true);
                        ASSERT(shmc_set_find(s, "7") == entry && entry->address == address,
                               "an entry has moved");
                        WAIT_UNTIL(heap_info(c, heap).used == N_KEYS + next.size);
                }
                shmc_set_close(s);
                shmc_set_close(builder);
        }
        ASSERT_OK(shmc_set_unlink(c, heap, "net"));
        WAIT_UNTIL(heap_info(c, heap).reserved == 0);
        shmc_disconnect(c);
}

TEST(buffer_of_earlier_metadata_is_stale) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *s = publish(c, NULL, (struct metadata){ "", .size = 70000 }, 0);
        shmc_buffer *earlier = buffer_of(s, METADATA);
        char byte;

        shmc_set_close(publish(c, NULL, (struct metadata){ "", .size = 70001 }, 1));
        ASSERT_OK(shmc_set_resume(s, NULL));
        ASSERT_FAILS(shmc_read(earlier, 0, &byte, 1), -ESTALE, "");
        shmc_release(earlier);
        shmc_set_close(s);
        shmc_disconnect(c);
}

TEST(buffer_that_the_metadata_shares_is_layout) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *versions[2];

        for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
                versions[i] = OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE);
                ASSERT_OK(shmc_set_add(versions[i], "weight",
                                       add_filled(versions[i], METADATA, 100 + i, i, NULL), 0, 1,
                                       NULL));
                ASSERT_OK(shmc_set_commit(versions[i]));
        }
        ASSERT_FAILS(shmc_set_resume(versions[0], NULL), -EXDEV, "a buffer's size");
        ASSERT_FILLED(buffer_of(versions[0], METADATA), 0);
        shmc_set_close(versions[0]);
        shmc_set_close(versions[1]);
        shmc_disconnect(c);
}
