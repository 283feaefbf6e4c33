/* SPDX-License-Identifier: MIT */
#include "tests/support/sets.h"
#include "tests/conformance/target.h"

#define N_RACERS 4
#define MOST_OF_THE_HEAP (TARGET_HEAP_SIZE * 3 / 4)

static void unlink_net(const struct target *t) {
        ASSERT_OK(shmc_set_unlink(t->c, t->heap, "net"));
}

static shmc_set *replace_net(const struct target *t) {
        return OPEN_DRAFT(t->c, "net", .heap = t->heap, .flags = SHMC_REPLACE);
}

CONFORMANCE(open_follows_its_table) {
        static const uint64_t flags[] = { 0, SHMC_BUILD, SHMC_REPLACE };
        uint64_t version = BUILD(t->c, "net", 1, .heap = t->heap, .fingerprint = "one");
        const struct {
                const char *name, *fingerprint;
                uint64_t newer_than;
                int results[ARRAY_SIZE(flags)];
        } rows[] = {
                { "net", NULL, 0, { 0, 0, 1 } },
                { "net", "one", version - 1, { 0, 0, 1 } },
                { "net", "one", version, { -ENOENT, 1, 1 } },
                { "net", "two", version, { -ENOENT, 1, 1 } },
                { "net/other", NULL, 0, { -ENOENT, 1, 1 } },
                { "net", "two", 0, { -EMEDIUMTYPE, 1, 1 } },
        };

        for (size_t i = 0; i < ARRAY_SIZE(rows) * ARRAY_SIZE(flags); i++) {
                size_t row = i / ARRAY_SIZE(flags), column = i % ARRAY_SIZE(flags);
                shmc_set *s = NULL;
                int r = shmc_set_open(t->c, rows[row].name,
                                      SHMC_OPTIONS(set, .heap = t->heap, .flags = flags[column],
                                                   .newer_than = rows[row].newer_than,
                                                   .fingerprint = rows[row].fingerprint),
                                      &s);

                ASSERT(r == rows[row].results[column], "row %zu, column %zu gave %d", row, column,
                       r);
                ASSERT_EQ(s != NULL, r >= 0);
                if (r >= 0) {
                        ASSERT_EQ(shmc_set_version(s), r == 0 ? version : 0);
                        ASSERT_EQ(shmc_set_count(s), r == 0 ? 3 : 0);
                        ck_assert_str_eq(shmc_set_fingerprint(s),
                                         r == 0 ? "one" : rows[row].fingerprint ?: "");
                }
                shmc_set_close(s);
        }
        ASSERT_EQ(assert_newest(t->c, t->heap, "net", 1), version);
        unlink_net(t);
}

CONFORMANCE(a_footprint_has_the_alignment_and_padding_of_the_device) {
        static const struct {
                uint64_t size, host, card, padded;
        } rows[] = {
                { 0, 0, 0, 0 },          { 1, 64, 512, 512 },
                { 480, 512, 512, 512 },  { 481, 512, 512, 1024 },
                { 512, 512, 512, 1024 }, { UINT64_MAX - 1, UINT64_MAX, UINT64_MAX, UINT64_MAX },
        };
        shmc_set *draft = replace_net(t);

        for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
                ck_assert_uint_eq(shmc_set_footprint(draft, rows[i].size),
                                  t->is_host                     ? rows[i].host
                                  : t->features & HAL_PADS_TAILS ? rows[i].padded
                                                                 : rows[i].card);
        shmc_set_close(draft);
}

CONFORMANCE(commit_turns_the_draft_into_the_version) {
        shmc_set *draft = build_sample(replace_net(t), 1), *unmapped;
        const struct shmc_entry *entry = shmc_set_find(draft, "weight");
        void *address = entry->address;

        ASSERT_OPEN_FAILS(t->c, "net", -ENOENT, .heap = t->heap);
        ASSERT_OPEN_FAILS(t->c, "net", -EBUSY, .heap = t->heap, .flags = SHMC_BUILD);
        ASSERT_OPEN_FAILS(t->c, "net", -EBUSY, .heap = t->heap, .flags = SHMC_REPLACE,
                          .wait_usec = SHORT_SET_WAIT_USEC);

        ASSERT_OK(shmc_set_commit(draft));
        ck_assert_ptr_eq(shmc_set_find(draft, "weight"), entry);
        ck_assert_ptr_eq(entry->address, address);
        assert_sample(draft, 1);
        ASSERT(shmc_buffer_flags(entry->buffer) & SHMC_READ_ONLY, "it is still writable");
        ASSERT_FAILS(shmc_write(entry->buffer, 0, "x", 1), -EACCES, "");
        ASSERT_EQ(assert_newest(t->c, t->heap, "net", 1), shmc_set_version(draft));
        shmc_set_close(draft);

        unmapped = OPEN_VERSION(t->c, "net", .heap = t->heap, .flags = SHMC_NO_MAP);
        ck_assert_ptr_null(shmc_set_find(unmapped, "weight/tail")->address);
        ck_assert_ptr_null(shmc_set_find(unmapped, "weigh"));
        ck_assert_ptr_null(shmc_set_entry(unmapped, 3));
        shmc_set_close(unmapped);
        unlink_net(t);
}

CONFORMANCE(set_keeps_only_the_buffers_that_entries_refer_to) {
        shmc_set *draft = replace_net(t);
        shmc_buffer *released = set_alloc(draft, 5000), *kept;

        ASSERT_FILLED(released, 0);
        ASSERT_FILLED(set_alloc(draft, 5000), 0);
        kept = add_filled(draft, "kept", 100, 1, NULL);
        ASSERT_EQ(heap_info(t->c, t->heap).reserved,
                  2 * align_up(5000, t->granularity) + t->granularity);
        shmc_release(released);
        shmc_release(kept);
        ASSERT_EQ(count_buffers(t), 2);

        ASSERT_OK(shmc_set_commit(draft));
        ASSERT_EQ(count_buffers(t), 1);
        WAIT_UNTIL(heap_info(t->c, t->heap).reserved == t->granularity);
        shmc_release(kept);
        ASSERT_FILLED(kept, 1);
        shmc_set_close(draft);

        /* A discarded draft takes all of its own, and nothing else. */
        draft = build_sample(replace_net(t), 2);
        set_alloc(draft, 1);
        shmc_set_close(draft);
        ASSERT_EQ(count_buffers(t), 1);
        unlink_net(t);
}

CONFORMANCE(readers_keep_their_version) {
        uint64_t first = PUBLISH(t->c, "net", 1, .heap = t->heap), second;
        shmc_set *old = OPEN_VERSION(t->c, "net", .heap = t->heap), *draft;

        draft = build_sample(replace_net(t), 2);
        ASSERT_EQ(assert_newest(t->c, t->heap, "net", 1), first);
        second = commit_and_close(draft);
        ck_assert_uint_gt(second, first);
        ASSERT_EQ(assert_newest(t->c, t->heap, "net", 2), second);
        ASSERT_EQ(count_buffers(t), 2 * SAMPLE_BUFFERS);

        /* Nobody has the second one open. */
        unlink_net(t);
        ASSERT_EQ(count_buffers(t), SAMPLE_BUFFERS);
        ASSERT_OPEN_FAILS(t->c, "net", -ENOENT, .heap = t->heap);
        ASSERT_FAILS(shmc_set_unlink(t->c, t->heap, "net"), -ENOENT, "net");
        ASSERT_EQ(count_versions(t->c, t->heap, PROTO_VERSION_OLD), 1);
        ASSERT_EQ(shmc_set_version(old), first);
        assert_sample(old, 1);

        shmc_set_close(old);
        ASSERT_EQ(count_buffers(t), 0);
        ck_assert_uint_gt(PUBLISH(t->c, "net", 3, .heap = t->heap), second);
        unlink_net(t);
}

/* Tells whether it was the one to build, and which version it ended up with. */
static void open_or_build(struct child *parent, void *argument) {
        const struct target *t = argument;
        shmc *c = CONNECT();
        shmc_set *s = NULL;
        int r;

        announce_wait(parent);
        r = ASSERT_OK(shmc_set_open(c, "net",
                                    SHMC_OPTIONS(set, .heap = t->heap, .flags = SHMC_BUILD,
                                                 .fingerprint = "new", .wait_usec = SHMC_FOREVER),
                                    &s));
        if (r == 1)
                ASSERT_OK(shmc_set_commit(build_sample(s, 2)));
        assert_sample(s, 2);
        tell_number(parent, (uint64_t)r);
        tell_number(parent, shmc_set_version(s));
        shmc_set_close(s);
        shmc_disconnect(c);
}

static void start_racers(struct target *t, struct child *racers[N_RACERS]) {
        for (size_t i = 0; i < N_RACERS; i++)
                racers[i] = child_start(open_or_build, t);
}

static void assert_one_builder(const struct target *t, struct child *const racers[N_RACERS]) {
        uint64_t n_builders = 0;

        for (size_t i = 0; i < N_RACERS; i++) {
                n_builders += hear_number(racers[i]);
                ASSERT_EQ(hear_number(racers[i]), assert_newest(t->c, t->heap, "net", 2));
                child_join(racers[i]);
        }
        ASSERT_EQ(n_builders, 1);
        WAIT_UNTIL(count_buffers(t) == SAMPLE_BUFFERS);
        unlink_net(t);
}

CONFORMANCE(racing_workers_elect_one_builder) {
        struct child *racers[N_RACERS];

        start_racers(t, racers);
        BUILD(t->c, "net", 1, .heap = t->heap, .fingerprint = "old");
        for (size_t i = 0; i < N_RACERS; i++)
                meet(racers[i]);
        for (size_t i = 0; i < N_RACERS; i++)
                hear(racers[i]);
        assert_one_builder(t, racers);
}

static void build_and_linger(struct child *parent, void *argument) {
        const struct target *t = argument;

        build_sample(OPEN_DRAFT(CONNECT(), "net", .heap = t->heap, .flags = SHMC_BUILD,
                                .fingerprint = "new"),
                     1);
        meet(parent);
        linger();
}

CONFORMANCE(dead_builder_leaves_nothing_and_a_waiter_takes_over) {
        struct child *builder = child_start(build_and_linger, t), *racers[N_RACERS];

        start_racers(t, racers);
        meet(builder);
        for (size_t i = 0; i < N_RACERS; i++)
                let_wait(racers[i], t->c);
        ASSERT_EQ(count_buffers(t), SAMPLE_BUFFERS);
        ASSERT_OPEN_FAILS(t->c, "net", -ENOENT, .heap = t->heap);
        child_kill(builder);
        assert_one_builder(t, racers);
}

CONFORMANCE(writable_set_has_one_writer_at_a_time) {
        const uint64_t flags = SHMC_BUILD | SHMC_WRITABLE;
        shmc_set *s = build_sample(OPEN_DRAFT(t->c, "net", .heap = t->heap, .flags = flags), 1);
        shmc *other = CONNECT();
        shmc_set *reader;

        ASSERT_OK(shmc_set_commit(s));
        reader = OPEN_VERSION(other, "net", .heap = t->heap);
        ASSERT_FAILS(shmc_write(buffer_of(reader, "bias"), 0, "x", 1), -EACCES, "");
        ASSERT_OPEN_FAILS(other, "net", -EBUSY, .heap = t->heap, .flags = flags);
        fill(buffer_of(s, "bias"), 7);
        ASSERT_FILLED(buffer_of(reader, "bias"), 7);
        shmc_set_close(s);
        ASSERT_OK(shmc_sync(t->c));

        s = OPEN_VERSION(other, "net", .heap = t->heap, .flags = flags);
        ASSERT_FILLED(buffer_of(s, "bias"), 7);
        fill(buffer_of(s, "bias"), 8);
        ASSERT_FILLED(buffer_of(reader, "bias"), 8);
        shmc_set_close(s);
        shmc_set_close(reader);
        shmc_disconnect(other);

        PUBLISH(t->c, "net", 2, .heap = t->heap);
        ASSERT_OPEN_FAILS(t->c, "net", -EACCES, .heap = t->heap, .flags = SHMC_WRITABLE);
        unlink_net(t);
}

CONFORMANCE(buffers_of_a_set_are_exported_after_the_commit) {
        shmc_set *draft = build_sample(replace_net(t), 1);
        shmc_buffer *weight = buffer_of(draft, "weight"), *import;
        char refused[SHMC_TOKEN_MAX];
        const char *token;

        ck_assert_int_lt(shmc_export(weight, NULL, refused), 0);
        ASSERT_OK(shmc_set_commit(draft));
        token = EXPORT(weight);
        shmc_set_close(draft);

        import = IMPORT(t->c, token);
        ASSERT_FAILS(shmc_write(import, 0, "x", 1), -EACCES, "");
        unlink_net(t);
        ASSERT_EQ(count_buffers(t), 1);
        ASSERT_FILLED(import, 1);
        shmc_release(import);
        ASSERT_IMPORT_FAILS(t->c, token, -ESTALE, "");
}

CONFORMANCE(resume_maps_the_newest_version_at_the_same_addresses) {
        uint64_t version = PUBLISH(t->c, "net", 1, .heap = t->heap);
        shmc_set *s = OPEN_VERSION(t->c, "net", .heap = t->heap);
        const struct shmc_entry *entry = shmc_set_find(s, "weight/tail");
        void *address = entry->address;

        if (!(t->features & HAL_KEEPS_ADDRESSES)) {
                ASSERT_FAILS(shmc_set_suspend(s), -EOPNOTSUPP, "");
                ASSERT_FAILS(shmc_set_resume(s, NULL), -EOPNOTSUPP, "");
                assert_sample(s, 1);
        }
        /* The same version and then a new one, each with and without suspending. */
        for (uint64_t round = 0, seed = 1; round < 4 && t->features & HAL_KEEPS_ADDRESSES;
             round++) {
                if (round >= 2)
                        version = PUBLISH(t->c, "net", ++seed, .heap = t->heap, .fingerprint = "f");
                if (round % 2) {
                        ASSERT_OK(shmc_set_suspend(s));
                        ASSERT_EQ(count_buffers(t), SAMPLE_BUFFERS);
                }
                ASSERT_OK(shmc_set_resume(s, NULL));
                ASSERT_EQ(shmc_set_version(s), version);
                ck_assert_str_eq(shmc_set_fingerprint(s), round >= 2 ? "f" : "");
                ck_assert_ptr_eq(shmc_set_find(s, "weight/tail"), entry);
                ck_assert_ptr_eq(entry->address, address);
                assert_sample(s, seed);
                ASSERT_FAILS(shmc_write(entry->buffer, 0, "x", 1), -EACCES, "");
                ASSERT_EQ(count_buffers(t), SAMPLE_BUFFERS);
        }
        shmc_set_close(s);
        unlink_net(t);
}

static void publish_large(const struct target *t, const char *text) {
        shmc_set *draft = OPEN_DRAFT(t->c, "net", .heap = t->heap, .flags = SHMC_REPLACE,
                                     .wait_usec = PATIENCE_USEC);
        shmc_buffer *b = set_alloc(draft, MOST_OF_THE_HEAP);

        ASSERT_OK(shmc_write(b, MOST_OF_THE_HEAP - 4, text, 4));
        ASSERT_OK(shmc_set_add(draft, "end", b, MOST_OF_THE_HEAP - 4, 4, NULL));
        commit_and_close(draft);
}

static void assert_large(shmc_set *s, const char *text) {
        char actual[4];

        ASSERT_OK(shmc_read(buffer_of(s, "end"), MOST_OF_THE_HEAP - 4, actual, sizeof(actual)));
        ck_assert_mem_eq(actual, text, sizeof(actual));
}

static void serve_through_a_swap(struct child *parent, void *argument) {
        const struct target *t = argument;
        shmc *c = CONNECT();
        shmc_set *s = OPEN_VERSION(c, "net", .heap = t->heap, .wait_usec = SHMC_FOREVER);
        void *address = shmc_set_entry(s, 0)->address;

        assert_large(s, "old");
        meet(parent);
        hear(parent);
        ASSERT_OK(shmc_set_suspend(s));
        announce_wait(parent);
        ASSERT_OK(shmc_set_resume(s, SHMC_OPTIONS(set, .newer_than = shmc_set_version(s),
                                                  .wait_usec = SHMC_FOREVER)));
        ck_assert_ptr_eq(shmc_set_entry(s, 0)->address, address);
        assert_large(s, "new");
        shmc_set_close(s);
}

CONFORMANCE(weights_are_swapped_without_room_for_two_copies) {
        struct child *readers[2];
        shmc_buffer *none;
        shmc_set *draft;

        if (!(t->features & HAL_KEEPS_ADDRESSES))
                return; /* that it refuses to suspend is tested above */
        for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
                readers[i] = child_start(serve_through_a_swap, t);
        publish_large(t, "old");
        for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
                meet(readers[i]);

        /* Unlinking alone makes no room, nor does one reader of the two. */
        unlink_net(t);
        for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
                draft = replace_net(t);
                ASSERT_FAILS(shmc_set_alloc(draft, MOST_OF_THE_HEAP, &none), -EDQUOT, t->heap);
                shmc_set_close(draft);
                tell(readers[i], "suspend");
                let_wait(readers[i], t->c);
        }
        ASSERT_EQ(count_buffers(t), 0);

        publish_large(t, "new");
        for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
                child_join(readers[i]);
        unlink_net(t);
}
