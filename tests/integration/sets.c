/* SPDX-License-Identifier: MIT */

/* Sets, where the device makes no difference: waiting, layouts, limits, fork and restarts. */

#include <signal.h>

#include "tests/support/harness.h"
#include "tests/support/sets.h"

#define TIMEOUT_USEC (400 * USEC_PER_MSEC)

static char *repeated(char letter, size_t n) {
        return memset(test_alloc(n + 1), letter, n);
}

/* Waits with the options that it is given, and tells the result and the version. */
static void wait_for_set(struct child *parent, void *argument) {
        struct shmc_set_options *options = argument;
        shmc *c = CONNECT();
        shmc_set *s = NULL;

        options->wait_usec = SHMC_FOREVER;
        announce_wait(parent);
        tell_number(parent, (uint64_t)ASSERT_OK(shmc_set_open(c, "net", options, &s)));
        tell_number(parent, shmc_set_version(s));
        linger();
}

#define START_WAITER(c, ...)                                                                       \
        ({                                                                                         \
                struct child *waiter_ = child_start(wait_for_set, SHMC_OPTIONS(set, __VA_ARGS__)); \
                let_wait(waiter_, c);                                                              \
                waiter_;                                                                           \
        })

/* Version 0 is a draft. */
static void assert_woken(struct child *waiter, uint64_t version) {
        ASSERT_EQ(hear_number(waiter), version == 0);
        ASSERT_EQ(hear_number(waiter), version);
}

TEST(waiters_get_the_first_version_that_suits_them) {
        shmc *c = daemon_connect(DAEMON_START());
        uint64_t version = PUBLISH(c, "net", 1, .fingerprint = "a"), start = now_usec();
        struct child *newer, *other;
        shmc_set *draft;

        ASSERT_OPEN_FAILS(c, "net", -ENOENT, .newer_than = version,
                          .wait_usec = SHORT_SET_WAIT_USEC);
        ASSERT_OPEN_FAILS(c, "net", -EMEDIUMTYPE, .fingerprint = "b",
                          .wait_usec = SHORT_SET_WAIT_USEC);
        ck_assert_uint_ge(now_usec() - start, 2 * SHORT_SET_WAIT_USEC);

        newer = START_WAITER(c, .newer_than = version);
        other = START_WAITER(c, .fingerprint = "b");
        PUBLISH(c, "network", 2, .fingerprint = "b");
        shmc_set_close(build_sample(OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE), 3));

        /* Unlinking leaves the draft and the waiters alone. */
        draft = build_sample(OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE, .fingerprint = "a"), 4);
        ASSERT_OK(shmc_set_unlink(c, NULL, "net"));
        assert_woken(newer, commit_and_close(draft));
        assert_woken(other, PUBLISH(c, "net", 5, .fingerprint = "b"));
        shmc_disconnect(c);
}

TEST(closed_draft_passes_to_a_waiter_that_is_alive) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *draft = OPEN_DRAFT(c, "net", .flags = SHMC_BUILD);
        struct child *dead = START_WAITER(c, .flags = SHMC_BUILD);
        struct child *next = START_WAITER(c, .flags = SHMC_REPLACE);

        child_kill(dead);
        shmc_set_close(draft);
        assert_woken(next, 0);
        ASSERT_OPEN_FAILS(c, "net", -EBUSY, .flags = SHMC_BUILD);
        shmc_disconnect(c);
}

static void keep_a_cache(struct child *parent, void *argument) {
        shmc_set *s = OPEN_DRAFT(CONNECT(), "net", .flags = SHMC_BUILD | SHMC_WRITABLE);
        shmc_buffer *b = add_filled(s, "cache", 100, 1, NULL);

        ASSERT_OK(shmc_set_commit(s));
        memcpy(shmc_buffer_address(b), "warm", sizeof("warm"));
        tell_number(parent, shmc_set_version(s));
        linger();
}

TEST(restarted_engine_finds_its_cache) {
        struct daemon *d = DAEMON_START(.split = true);
        struct child *engine = child_start(keep_a_cache, NULL), *successor;
        uint64_t version = hear_number(engine);
        shmc *c = daemon_connect(d);
        shmc_set *s;

        daemon_restart(d, SIGKILL);
        ASSERT_OPEN_FAILS(c, "net", -EBUSY, .flags = SHMC_WRITABLE);
        successor = START_WAITER(c, .flags = SHMC_BUILD | SHMC_WRITABLE);
        child_kill(engine);
        assert_woken(successor, version);
        child_kill(successor);

        s = OPEN_VERSION(c, "net", .flags = SHMC_WRITABLE, .wait_usec = PATIENCE_USEC);
        ck_assert_str_eq(shmc_set_entry(s, 0)->address, "warm");
        shmc_set_close(s);
        shmc_disconnect(c);
}

/* Two buffers with an entry each, and then a third entry, unless its key is NULL. */
struct layout {
        uint64_t buffer_size;
        const char *key, *meta;
        size_t buffer;
        uint64_t offset, size;
};

static void publish_layout(shmc *c, const struct layout *layout, uint64_t seed) {
        shmc_set *draft = OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE);
        shmc_buffer *buffers[] = { add_filled(draft, "first", 100, seed, NULL),
                                   set_alloc(draft, layout->buffer_size) };

        ASSERT_OK(shmc_set_add(draft, "second", buffers[1], 0, 1, NULL));
        if (layout->key)
                ASSERT_OK(shmc_set_add(draft, layout->key, buffers[layout->buffer], layout->offset,
                                       layout->size, layout->meta));
        commit_and_close(draft);
}

TEST(refused_resume_changes_nothing) {
        static const struct layout usual = { 100, "key", "meta", 0, 8, 16 }, others[] = {
                { 101, "key", "meta", 0, 8, 16 }, { 100, "Key", "meta", 0, 8, 16 },
                { 100, "key", "Meta", 0, 8, 16 }, { 100, "key", "meta", 1, 8, 16 },
                { 100, "key", "meta", 0, 9, 16 }, { 100, "key", "meta", 0, 8, 17 },
                { .buffer_size = 100 },
        };
        static const char *const differences[ARRAY_SIZE(others)] = {
                "a buffer's size",
                "\"Key\" is new",
                "\"key\" is 'Meta', and was 'meta'",
                "\"key\" lies elsewhere",
                "\"key\" lies elsewhere",
                "\"key\" has 17 bytes, and had 16",
                "it lacks \"key\"",
        };
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *s, *suspended;
        uint64_t version;

        publish_layout(c, &usual, 1);
        s = OPEN_VERSION(c, "net");
        version = shmc_set_version(s);
        suspended = OPEN_VERSION(c, "net");
        ASSERT_OK(shmc_set_suspend(suspended));

        ASSERT_FAILS(shmc_set_resume(s, SHMC_OPTIONS(set, .newer_than = version)), -ENOENT, "");
        ASSERT_FAILS(shmc_set_resume(s, SHMC_OPTIONS(set, .fingerprint = "x")), -EMEDIUMTYPE, "");
        ASSERT_FAILS(shmc_set_resume(s, SHMC_OPTIONS(set, .flags = SHMC_WRITABLE)), -EACCES, "");
        ASSERT_FAILS(shmc_set_resume(s, SHMC_OPTIONS(set, .flags = SHMC_BUILD)), -EINVAL, "");
        ASSERT_FAILS(shmc_set_resume(s, SHMC_OPTIONS(set, .flags = SHMC_REPLACE)), -EINVAL, "");
        ASSERT_FAILS(shmc_set_resume(s, SHMC_OPTIONS(set, .heap = "@host")), -EINVAL, "");
        for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
                publish_layout(c, &others[i], 2);
                ASSERT_FAILS(shmc_set_resume(s, NULL), -EXDEV, differences[i]);
                ASSERT_FAILS(shmc_set_resume(suspended, NULL), -EXDEV, "");
                ASSERT_EQ(shmc_set_version(s), version);
                ASSERT_FILLED(buffer_of(s, "first"), 1);
        }
        ASSERT_EQ(count_versions(c, NULL, PROTO_VERSION_OLD), 1);
        shmc_set_close(s);
        ASSERT_EQ(count_versions(c, NULL, PROTO_VERSION_OLD), 0);

        publish_layout(c, &usual, 3);
        ASSERT_OK(shmc_set_resume(suspended, SHMC_OPTIONS(set, .flags = SHMC_POPULATE)));
        ASSERT_FILLED(buffer_of(suspended, "first"), 3);
        shmc_set_close(suspended);
        shmc_disconnect(c);
}

TEST(resume_that_the_driver_fails_leaves_the_set_suspended) {
        shmc *c = daemon_connect(DAEMON_START(.model = "910b", .config = "[Heap card]\n"
                                                                         "Device=ascend:0\n"));
        shmc_set *s;
        char byte;

        PUBLISH(c, "net", 1, .heap = "card");
        s = OPEN_VERSION(c, "net", .heap = "card");
        PUBLISH(c, "net", 2, .heap = "card");
        ASSERT_EQ(SIMCTL("fail", "halMemMap:once").status, 0);
        ck_assert_int_lt(shmc_set_resume(s, NULL), 0);
        ck_assert_int_lt(shmc_read(buffer_of(s, "weight"), 0, &byte, 1), 0);
        ck_assert_int_lt(shmc_read(buffer_of(s, "bias"), 0, &byte, 1), 0);
        ASSERT_EQ(count_versions(c, "card", PROTO_VERSION_OLD), 0);

        ASSERT_OK(shmc_set_resume(s, NULL));
        assert_sample(s, 2);
        shmc_set_close(s);
        ASSERT_OK(shmc_set_unlink(c, "card", "net"));
        sim_assert_clean();
        shmc_disconnect(c);
}

TEST(a_key_is_any_utf8) {
        const char *const keys[] = { "", "a\tb\n", "\033[2J", "\xc2\x9b" };
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *s = OPEN_DRAFT(c, "net", .flags = SHMC_BUILD);
        shmc_buffer *b = set_alloc(s, ARRAY_SIZE(keys));

        for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
                ASSERT_OK(shmc_set_add(s, keys[i], b, i, 1, NULL));
        ASSERT_FAILS(shmc_set_add(s, keys[2], b, 0, 1, NULL), -EEXIST, "\"?[2J\"");
        commit_and_close(s);

        ASSERT_OK(shmc_set_open(c, "net", NULL, &s));
        for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
                ck_assert_str_eq(shmc_set_entry(s, i)->key, keys[i]);
                ASSERT_EQ(shmc_set_find(s, keys[i])->offset, i);
        }
        shmc_set_close(s);
        shmc_disconnect(c);
}

TEST(names_keys_and_ranges_are_checked) {
        const char *longest = repeated('n', 1023), *too_long = repeated('n', 1024);
        const char *const malformed[] = { "", "a\nb", "a\033b", "\xff" };
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *draft = OPEN_DRAFT(c, longest, .flags = SHMC_BUILD, .fingerprint = longest);
        shmc_set *other = OPEN_DRAFT(c, "组/模型", .flags = SHMC_BUILD), *s;
        shmc_buffer *b = set_alloc(draft, 100), *plain = ALLOC(c, 100), *none;

        for (size_t i = 0; i < ARRAY_SIZE(malformed); i++) {
                ASSERT_OPEN_FAILS(c, malformed[i], -EINVAL, .flags = SHMC_BUILD);
                ASSERT_FAILS(shmc_set_unlink(c, NULL, malformed[i]), -EINVAL, "");
        }
        ASSERT_OPEN_FAILS(c, NULL, -EINVAL);
        ASSERT_OPEN_FAILS(c, too_long, -E2BIG, .flags = SHMC_BUILD);
        ASSERT_OPEN_FAILS(c, "net", -E2BIG, .flags = SHMC_BUILD, .fingerprint = too_long);
        ASSERT_OPEN_FAILS(c, "net", -EINVAL, .flags = SHMC_BUILD | SHMC_REPLACE);
        ASSERT_OPEN_FAILS(c, "net", -EINVAL, .flags = SHMC_BUILD | SHMC_ZERO);
        ASSERT_OPEN_FAILS(c, "net", -ENOENT, .flags = SHMC_BUILD, .heap = "nowhere");

        ASSERT_FAILS(shmc_set_add(draft, NULL, b, 0, 1, NULL), -EINVAL, "");
        ASSERT_FAILS(shmc_set_add(draft, "\033\xff", b, 0, 1, NULL), -EINVAL,
                     "\"??\" is not UTF-8");
        ASSERT_FAILS(shmc_set_add(draft, too_long, b, 0, 1, NULL), -E2BIG, "");
        ASSERT_FAILS(shmc_set_add(draft, "key", b, 0, 1, repeated('m', 65536)), -E2BIG, "");
        ASSERT_FAILS(shmc_set_add(draft, "key", b, 100, 1, NULL), -ERANGE, "");
        ASSERT_FAILS(shmc_set_add(draft, "key", b, 2, UINT64_MAX, NULL), -ERANGE, "");
        ASSERT_FAILS(shmc_set_add(draft, "key", plain, 0, 1, NULL), -EINVAL, "");
        ASSERT_FAILS(shmc_set_add(other, "key", b, 0, 1, NULL), -EINVAL, "");
        ASSERT_OK(shmc_set_add(draft, longest, b, 100, 0, repeated('m', 65535)));
        ASSERT_FAILS(shmc_set_add(draft, longest, b, 0, 1, NULL), -EEXIST, "");
        ASSERT_OK(shmc_set_add(draft, "empty", set_alloc(draft, 0), 0, 0, NULL));
        commit_and_close(draft);
        commit_and_close(other);

        s = OPEN_VERSION(c, longest, .fingerprint = longest);
        ASSERT_EQ(shmc_set_count(s), 2);
        ASSERT_EQ(strlen(shmc_set_find(s, longest)->meta), 65535);
        ck_assert_int_lt(shmc_set_alloc(s, 1, &none), 0);
        ck_assert_int_lt(shmc_set_add(s, "key", buffer_of(s, longest), 0, 1, NULL), 0);
        other = OPEN_VERSION(c, "组/模型");
        ASSERT_EQ(shmc_set_count(other), 0);

        /* The connection lasts as long as its sets. */
        shmc_release(plain);
        shmc_disconnect(c);
        shmc_set_close(other);
        ASSERT_OK(shmc_set_resume(s, NULL));
        ck_assert_ptr_null(shmc_set_close(s));
        ck_assert_ptr_null(shmc_set_close(NULL));
}

TEST(sets_count_against_their_user_and_keep_their_heap) {
        shmc *c = daemon_connect(DAEMON_START(.config = "[Limits]\nSets=2\nSetTables=256K\n"));
        shmc_set *draft;
        shmc_buffer *b;

        CREATE_HEAP(c, "weights");
        PUBLISH(c, "net", 1, .heap = "weights");
        ASSERT_OPEN_FAILS(c, "net", -ENOENT);
        ASSERT_FAILS(shmc_heap_remove(c, "weights"), -EBUSY, "");

        draft = OPEN_DRAFT(c, "net", .flags = SHMC_BUILD);
        ASSERT_OPEN_FAILS(c, "third", -EDQUOT, .flags = SHMC_BUILD);
        ASSERT_CONTAINS(shmc_last_error(), "Sets");
        b = set_alloc(draft, 1);
        for (int i = 0; i < 5; i++)
                ASSERT_OK(shmc_set_add(draft, format("%d", i), b, 0, 1, repeated('m', 65535)));
        ASSERT_FAILS(shmc_set_commit(draft), -EDQUOT, "SetTables");
        ASSERT_OPEN_FAILS(c, "net", -ENOENT);
        shmc_set_close(draft);

        ASSERT_OK(shmc_set_unlink(c, "weights", "net"));
        draft = OPEN_DRAFT(c, "net", .flags = SHMC_BUILD, .heap = "weights");
        ASSERT_FAILS(shmc_heap_remove(c, "weights"), -EBUSY, "");
        shmc_set_close(draft);
        ASSERT_OK(shmc_heap_remove(c, "weights"));
        PUBLISH(c, "net", 2);
        PUBLISH(c, "third", 3);
        shmc_disconnect(c);
}

TEST(late_opens_are_undone) {
        struct daemon *d = DAEMON_START();
        shmc *late = CONNECT(.timeout_usec = TIMEOUT_USEC), *c = CONNECT();

        PUBLISH(c, "net", 1);
        daemon_freeze(d);
        ASSERT_OPEN_FAILS(late, "net", -ETIMEDOUT);
        ASSERT_OPEN_FAILS(late, "net", -ETIMEDOUT, .flags = SHMC_REPLACE);
        daemon_thaw(d);

        /* The late client does nothing more to bring this about. */
        ASSERT_OK(shmc_sync(c));
        PUBLISH(c, "net", 2, .wait_usec = PATIENCE_USEC);
        WAIT_UNTIL(heap_info(c, NULL).n_buffers == SAMPLE_BUFFERS);
        assert_newest(late, NULL, "net", 2);
        ASSERT_EQ(count_versions(late, NULL, PROTO_VERSION_DRAFT), 0);
        shmc_disconnect(late);
        shmc_disconnect(c);
}

static int stop_at_once(void *userdata) {
        return 1;
}

TEST(interrupted_waiter_gets_no_draft) {
        shmc *c = daemon_connect(DAEMON_START()), *hasty = CONNECT(.should_stop = stop_at_once);
        shmc_set *draft = OPEN_DRAFT(c, "net", .flags = SHMC_BUILD);

        ASSERT_OPEN_FAILS(hasty, "net", -EINTR, .flags = SHMC_BUILD, .wait_usec = SHMC_FOREVER);
        shmc_set_close(draft);
        PUBLISH(c, "net", 1, .wait_usec = PATIENCE_USEC);
        shmc_disconnect(hasty);
        shmc_disconnect(c);
}

TEST(sets_drafts_and_waiters_survive_the_front_end) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d), *other = daemon_connect(d);
        uint64_t first = BUILD(c, "net", 1), second, third;
        shmc_set *old = OPEN_VERSION(c, "net"), *suspended = OPEN_VERSION(c, "net"), *draft;
        struct child *reader, *builder;

        ASSERT_OK(shmc_set_suspend(suspended));
        second = BUILD(c, "net", 2, .fingerprint = "two");
        PUBLISH(c, "gone", 9);
        ASSERT_OK(shmc_set_unlink(c, NULL, "gone"));
        draft = OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE, .fingerprint = "three");
        set_alloc(draft, 1);
        reader = START_WAITER(c, .newer_than = second);
        builder = START_WAITER(c, .flags = SHMC_BUILD, .fingerprint = "three");

        /* The second restart reads what the first one wrote. */
        daemon_restart(d, SIGKILL);
        build_sample(draft, 3);
        daemon_restart(d, SIGKILL);
        ASSERT_OPEN_FAILS(other, "net", -EBUSY, .flags = SHMC_REPLACE);
        ASSERT_OPEN_FAILS(other, "net", -EMEDIUMTYPE, .fingerprint = "three");
        ASSERT_OPEN_FAILS(other, "gone", -ENOENT);
        ASSERT_EQ(assert_newest(other, NULL, "net", 2), second);
        ASSERT_EQ(heap_info(other, NULL).n_buffers, 3 * SAMPLE_BUFFERS + 1);

        third = commit_and_close(draft);
        ck_assert_uint_gt(third, second);
        assert_woken(reader, third);
        assert_woken(builder, third);
        ASSERT_EQ(shmc_set_version(old), first);
        assert_sample(old, 1);
        /* They have inherited the old version. */
        child_kill(reader);
        child_kill(builder);

        /* A close while no front end runs takes effect too. */
        daemon_end_front(d, SIGKILL);
        shmc_set_close(old);
        daemon_start(d);
        WAIT_UNTIL(heap_info(other, NULL).n_buffers == SAMPLE_BUFFERS);
        ASSERT_OK(shmc_set_resume(suspended, SHMC_OPTIONS(set, .fingerprint = "three")));
        assert_sample(suspended, 3);
        shmc_set_close(suspended);
        shmc_disconnect(other);
        shmc_disconnect(c);
}

TEST(builder_that_dies_during_a_restart_loses_its_draft) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        struct child *builder = START_WAITER(c, .flags = SHMC_BUILD), *next;

        assert_woken(builder, 0);
        next = START_WAITER(c, .flags = SHMC_BUILD);
        daemon_end_front(d, SIGKILL);
        child_kill(builder);
        daemon_start(d);
        assert_woken(next, 0);
        shmc_disconnect(c);
}

static void publish_until_told(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        uint64_t seed = 0, previous = 0;
        shmc_set *stop = NULL;

        do {
                uint64_t version = PUBLISH(c, "net", ++seed);

                ck_assert_uint_gt(version, previous);
                ASSERT_EQ(assert_newest(c, NULL, "net", seed), version);
                previous = version;
                if (seed % 3 == 0)
                        ASSERT_OK(shmc_set_unlink(c, NULL, "net"));
                if (seed == 1)
                        meet(parent);
        } while (shmc_set_open(c, "stop", NULL, &stop) == -ENOENT || seed % 3 != 0);
        meet(parent);
        linger();
}

TEST(calls_on_sets_take_effect_once_whenever_the_front_end_dies) {
        struct daemon *d = DAEMON_START(.split = true);
        struct child *publisher = child_start(publish_until_told, NULL);
        shmc *c = daemon_connect(d);
        uint64_t random = test_seed(1);

        meet(publisher);
        for (int i = 0; i < 10; i++) {
                /* Wakes within a commit; the delay then picks another place. */
                shmc_set *s = OPEN_VERSION(c, "net", .wait_usec = PATIENCE_USEC);

                ASSERT_OK(shmc_set_resume(s, SHMC_OPTIONS(set, .newer_than = shmc_set_version(s),
                                                          .wait_usec = PATIENCE_USEC)));
                shmc_set_close(s);
                usleep((useconds_t)random_below(&random, 3000));
                daemon_restart(d, SIGKILL);
        }
        commit_and_close(OPEN_DRAFT(c, "stop", .flags = SHMC_BUILD));
        meet(publisher);
        WAIT_UNTIL(heap_info(c, NULL).n_buffers == 0 && heap_info(c, NULL).reserved == 0);
        shmc_disconnect(c);
}

TEST(version_numbers_grow_past_the_death_of_the_keeper) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        uint64_t version = PUBLISH(c, "net", 1);
        shmc_set *s = OPEN_VERSION(c, "net");
        shmc_set *draft = build_sample(OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE), 2);

        daemon_end_keeper(d, SIGKILL);
        daemon_end_front(d, SIGKILL);
        daemon_start(d);
        ASSERT_OPEN_FAILS(c, "net", -ENOENT);
        ASSERT_FAILS(shmc_set_commit(draft), -ESTALE, "");
        ASSERT_EXPORT_FAILS(buffer_of(s, "weight"), -ESTALE, "");

        ck_assert_uint_gt(PUBLISH(c, "net", 3), version);
        shmc_set_close(draft);
        ASSERT_OK(shmc_set_resume(s, SHMC_OPTIONS(set, .newer_than = version)));
        assert_sample(s, 3);
        shmc_set_close(s);
        shmc_disconnect(c);
}

TEST(set_that_was_opened_unmapped_stays_so) {
        shmc *c = daemon_connect(DAEMON_START());
        uint64_t newest;
        shmc_set *s;

        PUBLISH(c, "model", 1);
        s = OPEN_VERSION(c, "model", .flags = SHMC_NO_MAP);
        newest = PUBLISH(c, "model", 2);
        ASSERT_OK(shmc_set_resume(s, NULL));
        ASSERT_EQ(shmc_set_version(s), newest);
        ck_assert_ptr_null(shmc_set_find(s, "weight")->address);
        shmc_set_close(s);
        shmc_disconnect(c);
}
