/* SPDX-License-Identifier: MIT */

/* What differs from other devices when a card's memory is shared. The rest is in conformance/. */

#include <signal.h>

#include "tests/cuda/fixture.h"
#include "tests/support/sets.h"

static shmc_buffer *filled_buffer(shmc *c, uint64_t size) {
        shmc_buffer *b = ALLOC(c, size, .heap = "card", .flags = SHMC_DEDICATED);

        fill(b, 1);
        return b;
}

TEST(read_only_reference_is_mapped_read_only) {
        shmc *c = daemon_connect(card_daemon());
        shmc_buffer *b = filled_buffer(c, 100);
        shmc_buffer *reader = IMPORT(c, EXPORT(b), .flags = SHMC_READ_ONLY);

        ASSERT_FILLED(reader, 1);
        ASSERT_EQ(touch(shmc_buffer_address(reader), false), 0);
        ASSERT_EQ(touch(shmc_buffer_address(reader), true), -EFAULT);
        ASSERT_EQ(touch(shmc_buffer_address(b), true), 0);
        shmc_release(reader);
        shmc_release(b);
        finish(c);
}

TEST(commit_takes_write_access_from_the_builder) {
        shmc *c = daemon_connect(card_daemon());
        shmc_set *s = build_sample(OPEN_DRAFT(c, "net", .heap = "card", .flags = SHMC_BUILD), 1);
        shmc_buffer *b = add_filled(s, "extra", 100, 2, NULL);
        void *address = shmc_buffer_address(b);

        ASSERT_OK(shmc_set_commit(s));
        ck_assert_ptr_eq(shmc_buffer_address(b), address);
        ASSERT_EQ(touch(address, true), -EFAULT);
        ASSERT_EQ(touch(address, false), 0);
        ASSERT_FILLED(b, 2);
        shmc_set_close(s);
        ASSERT_OK(shmc_set_unlink(c, "card", "net"));
        finish(c);
}

/* The driver fails at the first buffer, or at a later one. */
TEST(failed_commit_leaves_the_draft_as_it_was, .n_loops = 2) {
        shmc *c = daemon_connect(card_daemon());
        shmc_set *s = OPEN_DRAFT(c, "net", .heap = "card", .flags = SHMC_BUILD);
        shmc_buffer *buffers[] = { add_filled(s, "a", 100, 1, NULL),
                                   add_filled(s, "b", 100, 1, NULL) };
        unsigned long n_unmapped = count_calls("cuMemUnmap");

        SIMCTL("fail", format("cuMemSetAccess:nth=%d:pid=%d", _i + 1, getpid()));
        ASSERT_FAILS(shmc_set_commit(s), -EIO, "cuMemSetAccess");
        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
                ASSERT_FILLED(buffers[i], 1);
                ASSERT_EQ(touch(shmc_buffer_address(buffers[i]), true), 0);
        }
        ASSERT_OK(shmc_set_commit(s));
        ASSERT_EQ(count_calls("cuMemUnmap"), n_unmapped);
        shmc_set_close(s);
        ASSERT_OK(shmc_set_unlink(c, "card", "net"));
        finish(c);
}

static void import_elsewhere(struct child *parent, void *argument) {
        const char *token = hear(parent);
        shmc *c = CONNECT();
        shmc_buffer *b;

        setenv("CUDA_VISIBLE_DEVICES", format("%s,%s,%s", uuids[3], uuids[1], uuids[0]), 1);
        ASSERT_IMPORT_FAILS(c, token, -EOPNOTSUPP, "no peer access", .device = "cuda:3");
        ASSERT_IMPORT_FAILS(c, token, -ENODEV, "cannot see cuda:2", .device = "cuda:2");
        b = IMPORT(c, token, .device = "cuda:local:2");
        ck_assert_str_eq(shmc_buffer_device(b), "cuda:0");
        ASSERT_FILLED(b, 1);
        fill(b, 2);

        use_device(2);
        ASSERT_EQ(touch(shmc_buffer_address(b), false), 0);
        use_device(1);
        ASSERT_EQ(touch(shmc_buffer_address(b), false), -EFAULT);
        shmc_release(b);
}

static void import_without_the_home_card(struct child *parent, void *argument) {
        const char *token = hear(parent);
        shmc *c = CONNECT();

        setenv("CUDA_VISIBLE_DEVICES", uuids[0], 1);
        ASSERT_IMPORT_FAILS(c, token, -ENODEV, "cannot see cuda:1", .device = "cuda:0");
        ASSERT_IMPORT_FAILS(c, token, -ENODEV, "cannot see cuda:1");
}

/* The token is for one use, so the refused imports must leave it valid. */
TEST(import_onto_another_card) {
        shmc *c = daemon_connect(card_daemon());
        struct child *children[] = { child_start(import_without_the_home_card, NULL),
                                     child_start(import_elsewhere, NULL) };
        shmc_buffer *b = filled_buffer(c, 5000);
        const char *token = EXPORT(b, .flags = SHMC_ONCE);

        for (size_t i = 0; i < ARRAY_SIZE(children); i++) {
                tell(children[i], token);
                child_join(children[i]);
        }
        ASSERT_FILLED(b, 2);
        shmc_release(b);
        finish(c);
}

static void import_late(struct child *parent, void *argument) {
        const char *token = hear(parent);
        shmc *c = CONNECT();
        shmc_set *s = OPEN_VERSION(c, "net", .heap = "card");
        shmc_buffer *b = IMPORT(c, token);

        assert_sample(s, 7);
        ASSERT_FILLED(b, 1);
        fill(b, 2);
        meet(parent);
        linger();
}

TEST(memory_outlives_the_front_end) {
        struct daemon *d = card_daemon();
        struct child *child = child_start(import_late, NULL);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = filled_buffer(c, 5000);
        const char *token = EXPORT(b);
        unsigned long n_created;

        PUBLISH(c, "net", 7, .heap = "card");
        n_created = count_calls("cuMemCreate");
        daemon_end_front(d, SIGKILL);
        ASSERT_FILLED(b, 1);
        daemon_start(d);
        tell(child, token);
        meet(child);
        ASSERT_FILLED(b, 2);

        daemon_end_front(d, SIGKILL);
        child_kill(child);
        daemon_start(d);
        shmc_release(ALLOC(c, 1, .heap = "@cuda:local:0", .flags = SHMC_DEDICATED));
        ASSERT_EQ(count_calls("cuMemCreate"), n_created + 1);
        shmc_release(b);
        ASSERT_OK(shmc_set_unlink(c, "card", "net"));
        finish(c);
}

TEST(mapping_outlives_the_keeper) {
        struct daemon *d = card_daemon();
        shmc *c = daemon_connect(d);
        shmc_buffer *b = filled_buffer(c, GRANULE);

        daemon_end_front(d, SIGKILL);
        daemon_end_keeper(d, SIGKILL);
        ASSERT_EQ(touch(shmc_buffer_address(b), true), 0);
        ASSERT_EQ(sim_used(), GRANULE);
        daemon_start(d);
        ASSERT_EXPORT_FAILS(b, -ESTALE, "");
        shmc_release(b);
        ASSERT_EQ(sim_used(), 0);
        finish(c);
}

TEST(suspended_set_frees_the_card_and_keeps_its_addresses) {
        shmc *c = daemon_connect(card_daemon());
        void *address;
        shmc_set *s;

        PUBLISH(c, "net", 1, .heap = "card");
        s = OPEN_VERSION(c, "net", .heap = "card");
        address = shmc_set_find(s, "weight")->address;
        ASSERT_OK(shmc_set_suspend(s));
        ASSERT_OK(shmc_set_unlink(c, "card", "net"));
        WAIT_UNTIL(sim_used() == 0);
        ASSERT_EQ(touch(address, false), -EFAULT);

        PUBLISH(c, "net", 2, .heap = "card");
        SIMCTL("fail", "cuMemSetAccess:once");
        ASSERT_FAILS(shmc_set_resume(s, NULL), -EIO, "cuMemSetAccess");
        ASSERT_OK(shmc_set_resume(s, NULL));
        assert_sample(s, 2);
        ASSERT_EQ(touch(address, false), 0);
        ASSERT_EQ(touch(address, true), -EFAULT);
        shmc_set_close(s);
        ASSERT_OK(shmc_set_unlink(c, "card", "net"));
        finish(c);
}

static void import_and_release(struct child *parent, void *argument) {
        shmc_buffer *b = IMPORT(CONNECT(), hear(parent));

        meet(parent);
        shmc_release(b);
        linger();
}

/* The importer gets through its unmapping, or dies in it. */
TEST(pinned_memory_stays_on_the_account, .n_loops = 2) {
        shmc *c = daemon_connect(card_daemon());
        struct child *child = child_start(import_and_release, NULL);
        shmc_buffer *b = ALLOC(c, HEAP_SIZE, .heap = "card");

        SIMCTL("stall", format("cuMemUnmap:pid=%d", child->pid));
        tell(child, EXPORT(b));
        meet(child);
        shmc_release(b);
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
        ASSERT_ALLOC_FAILS(c, 1, -EDQUOT, "card", .heap = "card");
        ASSERT_EQ(sim_used(), HEAP_SIZE);

        if (_i)
                child_kill(child);
        else
                SIMCTL("lift");
        b = ALLOC(c, HEAP_SIZE, .heap = "card", .wait_usec = PATIENCE_USEC);
        WAIT_UNTIL(sim_used() == HEAP_SIZE);
        shmc_release(b);
        finish(c);
}

/* Contexts take their part, which no quota knows of. */
TEST(full_card_answers_enomem) {
        shmc *c = daemon_connect(card_daemon());

        CREATE_HEAP(c, "all", .device = "cuda:0");
        ASSERT_ALLOC_FAILS(c, 8 * GIB, -ENOMEM, "cuda:0", .heap = "all");
        shmc_release(ALLOC(c, 7 * GIB, .heap = "all"));
        finish(c);
}

static void allocate_large(struct child *parent, void *argument) {
        shmc_release(ALLOC(CONNECT(), GIB, .heap = "@cuda:1"));
}

TEST(large_clear_holds_up_no_small_one) {
        shmc *c = daemon_connect(card_daemon());
        struct child *child;
        shmc_buffer *b;

        SIMCTL("stall", "cuStreamSynchronize:once");
        child = child_start(allocate_large, NULL);
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
        b = filled_buffer(c, 100);
        shmc_release(b);
        ck_assert(!has_exited(child->pid));
        SIMCTL("lift");
        child_join(child);
        finish(c);
}

static void share_as_stranger(struct child *parent, void *argument) {
        shmc_buffer *b = IMPORT(CONNECT(), hear(parent));

        ASSERT_FILLED(b, 1);
        shmc_release(b);
}

TEST(descriptor_serves_another_user) {
        shmc *c = daemon_connect(card_daemon());
        struct child *child =
                child_start_as((struct identity){ .uid = 60001 }, share_as_stranger, NULL);
        shmc_buffer *b = filled_buffer(c, 100);

        tell(child, EXPORT(b));
        child_join(child);
        shmc_release(b);
        finish(c);
}

TEST(fabric_handles_take_an_imex_channel) {
        shmc *c;

        setenv("CUDA_SIM_IMEX", "0", 1);
        c = daemon_connect(card_daemon());
        ASSERT_FAILS(shmc_heap_create(c, "far",
                                      SHMC_OPTIONS(heap, .device = "cuda:1", .flags = SHMC_FABRIC)),
                     -EOPNOTSUPP, "cuda:1");
        finish(c);
}

struct visitor {
        struct daemon *daemon;
        bool has_channel;
};

static void import_on_other_server(struct child *parent, void *argument) {
        const struct visitor *visitor = argument;
        const char *token = hear(parent);
        shmc_buffer *b;
        shmc *c;

        setenv("CUDA_SIM_DEVICES", "2", 1);
        setenv("CUDA_SIM_IMEX", visitor->has_channel ? "7" : "8", 1);
        c = daemon_connect(visitor->daemon);
        if (!visitor->has_channel) {
                ASSERT_IMPORT_FAILS(c, token, -EACCES, "IMEX channel");
                return;
        }
        b = IMPORT(c, token);
        ASSERT_FILLED(b, 1);
        fill(b, 2);
        shmc_release(b);
}

TEST(a_fabric_token_crosses_servers_within_its_channel, .n_loops = 2) {
        struct visitor visitor = { .has_channel = _i };
        struct child *child;
        shmc_buffer *b;
        shmc *c;

        setenv("CUDA_SIM_IMEX", "7", 1);
        visitor.daemon =
                DAEMON_START(.model = SIM_CUDA, .environment = STRINGS("CUDA_SIM_DEVICES=2"));
        child = child_start(import_on_other_server, &visitor);
        c = daemon_connect(DAEMON_START(.model = SIM_CUDA,
                                        .config = "[Heap far]\nDevice=cuda:0\nFabric=yes\n",
                                        .environment = STRINGS("CUDA_SIM_DEVICES=0")));
        b = ALLOC(c, 70001, .heap = "far", .flags = SHMC_DEDICATED);
        fill(b, 1);
        tell(child, EXPORT(b, .flags = SHMC_FABRIC));
        child_join(child);
        ASSERT_FILLED(b, _i ? 2 : 1);
        shmc_release(b);
        finish(c);
}
