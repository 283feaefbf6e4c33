/* SPDX-License-Identifier: MIT */

/* Parking sets, by request, for room and for a drain, and bringing them back. */

#include <poll.h>
#include <signal.h>

#include "tests/integration/parking.h"

#define LARGE (37 * MIB + 5) /* more than one step of a copy, and no multiple of its pieces */

TEST(parked_set_comes_back_whole, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        struct daemon *d = start_on_card(vendor, "");
        shmc *c = daemon_connect(d);
        shmc_set *s = OPEN_DRAFT(c, "model", .heap = "card", .flags = SHMC_BUILD | SHMC_WRITABLE);
        uint64_t version;

        add_filled(s, "large", LARGE, 1, NULL);
        add_filled(s, "empty", 0, 0, NULL);
        version = commit_and_close(s);
        for (uint64_t seed = 1; seed <= 2; seed++) {
                ASSERT_OK(shmc_sync(c));
                ASSERT_EQ(SHMCTL("park", "model", "--heap=card").status, 0);
                ASSERT_OK(park(c, "model"));
                ASSERT_EQ(heap_info(c, "card").reserved + heap_info(c, "card").used, 0);
                ASSERT_EQ(heap_info(c, "@host").used, LARGE);
                WAIT_UNTIL(sim_used() == 0);
                daemon_restart(d, SIGKILL);

                s = OPEN_VERSION(c, "model", .heap = "card", .flags = SHMC_WRITABLE);
                ASSERT_EQ(shmc_set_version(s), version);
                ASSERT_FILLED(buffer_of(s, "large"), seed);
                ASSERT_EQ(heap_info(c, "card").used, LARGE);
                ASSERT_EQ(heap_info(c, "@host").reserved + heap_info(c, "@host").used, 0);
                fill(buffer_of(s, "large"), seed + 1);
                shmc_set_close(s);
        }
        sim_assert_no_violations();
        shmc_disconnect(c);
}

TEST(copies_go_through_pinned_memory, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        const char *const environment[] = { "ASCEND_SIM_PINNED=1", "CUDA_SIM_PINNED=1", NULL };
        shmc *c = daemon_connect(DAEMON_START(.model = vendor->model, .environment = environment,
                                              .config = cards_config(vendor)));

        PUBLISH(c, "model", 1, .heap = "card");
        ASSERT_OK(park(c, "model"));
        assert_newest(c, "card", "model", 1);
        sim_assert_no_violations();
        shmc_disconnect(c);
}

TEST(set_in_use_is_not_parked, .n_loops = N_VENDORS) {
        shmc *c = daemon_connect(start_on_card(&vendors[_i], ""));
        const char *token;
        shmc_buffer *b;
        shmc_set *s;

        PUBLISH(c, "model", 1, .heap = "card");
        s = OPEN_VERSION(c, "model", .heap = "card");
        ASSERT_FAILS(park(c, "model"), -EBUSY, format("pid %d", getpid()));
        token = EXPORT(buffer_of(s, "bias"), .flags = SHMC_HOLD);
        b = IMPORT(c, token, .flags = SHMC_NO_MAP);
        shmc_set_close(s);
        ASSERT_FAILS(park(c, "model"), -EBUSY, "tokens keep");
        ASSERT_OK(shmc_revoke(c, token));
        ASSERT_FAILS(park(c, "model"), -EBUSY, "is using it");
        shmc_release(b);
        ASSERT_OK(park(c, "model"));

        ASSERT_FAILS(park(c, "other"), -ENOENT, "no set");
        PUBLISH(c, "model", 1, .heap = "@host");
        ASSERT_FAILS(inspect_park(c, "@host", "model", &(uint64_t){ 0 }), -EINVAL, "already");
        shmc_disconnect(c);
}

static void try_to_park(struct child *parent, void *argument) {
        ASSERT_FAILS(park(CONNECT(), "model"), -EACCES, "may not park");
}

TEST(readers_may_not_park) {
        shmc *c = daemon_connect(start_on_card(&vendors[0], "Mode=0644\nTrustReaders=yes\n"));

        PUBLISH(c, "model", 1, .heap = "card");
        child_join(child_start_as((struct identity){ .uid = 61001 }, try_to_park, NULL));
        shmc_disconnect(c);
}

TEST(suspended_and_unmapped_holders_neither_prevent_nor_undo_it, .n_loops = N_VENDORS) {
        struct daemon *d = start_on_card(&vendors[_i], "");
        shmc *c = daemon_connect(d);
        uint64_t version = PUBLISH(c, "model", 1, .heap = "card");
        shmc_set *unmapped = OPEN_VERSION(c, "model", .heap = "card", .flags = SHMC_NO_MAP);
        shmc_set *s = OPEN_VERSION(c, "model", .heap = "card");
        void *address = shmc_set_find(s, "weight")->address;
        struct pollfd watch = { .fd = ASSERT_OK(shmc_set_get_fd(s)), .events = POLLIN };
        shmc_buffer *b;

        daemon_restart(d, SIGKILL);
        shmc_set_close(OPEN_VERSION(c, "model", .heap = "card", .flags = SHMC_NO_MAP));
        ASSERT_FAILS(park(c, "model"), -EBUSY, "is using it");
        ASSERT_OK(shmc_set_suspend(s));
        ASSERT_OK(park(c, "model"));
        ASSERT_OK(shmc_set_suspend(unmapped));
        ASSERT_OK(shmc_set_resume(unmapped, NULL));
        ASSERT_EQ(place_of(c, "model"), PROTO_SET_PARKED);

        ASSERT_OK(shmc_set_resume(s, NULL));
        ASSERT_EQ(shmc_set_version(s), version);
        ck_assert_ptr_eq(shmc_set_find(s, "weight")->address, address);
        assert_sample(s, 1);
        ASSERT_EQ(poll(&watch, 1, 0), 0);
        shmc_set_close(s);

        ASSERT_OK(park(c, "model"));
        b = IMPORT(c, EXPORT(buffer_of(unmapped, "weight")));
        ASSERT_FILLED(b, 1);
        shmc_release(b);

        ASSERT_OK(park(c, "model"));
        PUBLISH(c, "model", 2, .heap = "card");
        s = OPEN_VERSION(c, "model", .heap = "card", .version = version);
        assert_sample(s, 1);
        shmc_set_close(s);
        shmc_set_close(unmapped);
        shmc_disconnect(c);
}

TEST(parked_set_is_listed_replaced_and_unlinked, .n_loops = N_VENDORS) {
        shmc *c = daemon_connect(start_on_card(&vendors[_i], ""));

        PUBLISH(c, "model", 1, .heap = "card");
        ASSERT_CONTAINS(SHMCTL("sets", "--json").output, "\"parked\": false");
        ASSERT_OK(park(c, "model"));
        ASSERT_CONTAINS(SHMCTL("show", "model", "--heap=card").output, "weight/tail");
        ASSERT_CONTAINS(SHMCTL("sets", "--json").output, "\"parked\": true");
        ASSERT_CONTAINS(SHMCTL("sets").output, "newest,parked");
        ASSERT_CONTAINS(SHMCTL("usage", "--heap=@host").output, "(parked)");
        ASSERT_CONTAINS(
                SHMCTL("metrics").output,
                format("heap_parked_bytes{heap=\"card\",device=\"%s\"} 70301", vendors[_i].card));
        ASSERT_FAILS(shmc_heap_remove(c, "card"), -EBUSY, "has sets");

        PUBLISH(c, "model", 2, .heap = "card");
        ASSERT_EQ(heap_info(c, "@host").reserved, 0);
        ASSERT_OK(park(c, "model"));
        assert_newest(c, "card", "model", 2);
        ASSERT_OK(park(c, "model"));
        ASSERT_OK(shmc_set_unlink(c, "card", "model"));
        ASSERT_EQ(heap_info(c, "@host").reserved, 0);
        shmc_disconnect(c);
}

TEST(fabric_token_needs_the_set_on_its_card) {
        shmc *c = daemon_connect(
                DAEMON_START(.model = "910c",
                             .config = "[Heap card]\nDevice=ascend:6\nFabric=yes\n"));
        const char *token;
        shmc_set *s;

        s = OPEN_DRAFT(c, "model", .heap = "card", .flags = SHMC_BUILD | SHMC_WRITABLE);
        commit_and_close(build_sample(s, 1));
        s = OPEN_VERSION(c, "model", .heap = "card", .flags = SHMC_NO_MAP | SHMC_WRITABLE);
        ASSERT_OK(park(c, "model"));
        token = EXPORT(buffer_of(s, "weight"), .flags = SHMC_FABRIC);
        ASSERT_FAILS(park(c, "model"), -EBUSY, "tokens keep");
        ASSERT_OK(shmc_revoke(c, token));
        ASSERT_OK(park(c, "model"));
        shmc_set_close(s);
        shmc_disconnect(c);
}

TEST(copy_counts_against_the_host_quota, .n_loops = N_VENDORS) {
        shmc *c = daemon_connect(
                start_on_card(&vendors[_i], "MaxSize=4M\nPark=yes\n[Device host]\nUserQuota=1M\n"));
        shmc_buffer *b = ALLOC(c, MIB, .heap = "@host", .flags = SHMC_DEDICATED);

        PUBLISH(c, "model", 1, .heap = "card");
        ASSERT_FAILS(park(c, "model"), -EDQUOT, "UserQuota=");
        ASSERT_ALLOC_FAILS(c, 1, -EDQUOT, "\"model\" cannot be parked", .heap = "card");
        ASSERT_CONTAINS(SHMCTL("drain", vendors[_i].card).output, "model cannot be parked");
        ASSERT_EQ(heap_info(c, "card").reserved, SAMPLE_ON_CARD);
        assert_newest(c, "card", "model", 1);

        shmc_release(b);
        WAIT_FOR_STATE(c, vendors[_i].card, PROTO_DEVICE_OFF);
        ASSERT_ALLOC_FAILS(c, MIB, -EDQUOT, "UserQuota=", .heap = "@host");
        shmc_disconnect(c);
}

TEST(ten_models_share_a_heap_that_holds_three, .n_loops = N_VENDORS) {
        shmc *c = daemon_connect(start_on_card(&vendors[_i], "MaxSize=12M\nPark=yes\n"));
        uint64_t versions[10];
        shmc_set *held[3];

        for (uint64_t i = 0; i < 10; i++)
                versions[i] = PUBLISH(c, format("m%" PRIu64, i), i + 1, .heap = "card");
        for (uint64_t i = 0; i < 10; i++)
                ASSERT_EQ(assert_newest(c, "card", format("m%" PRIu64, i), i + 1), versions[i]);

        assert_newest(c, "card", "m7", 8);
        shmc_set_close(OPEN_VERSION(c, "m8", .heap = "card", .flags = SHMC_NO_MAP));
        held[0] = OPEN_VERSION(c, "m0", .heap = "card");
        ASSERT_EQ(place_of(c, "m7"), PROTO_SET_IN_PLACE);
        ASSERT_EQ(place_of(c, "m8"), PROTO_SET_PARKED);
        ASSERT_EQ(place_of(c, "m9"), PROTO_SET_IN_PLACE);

        ASSERT_ALLOC_FAILS(c, filling(10 * MIB), -EDQUOT, "no room", .heap = "card");
        ASSERT_EQ(heap_info(c, "card").reserved, 3 * SAMPLE_ON_CARD);
        held[1] = OPEN_VERSION(c, "m1", .heap = "card");
        held[2] = OPEN_VERSION(c, "m2", .heap = "card");
        ASSERT_OPEN_FAILS(c, "m3", -EDQUOT, .heap = "card");
        for (uint64_t i = 0; i < 3; i++) {
                assert_sample(held[i], i + 1);
                shmc_set_close(held[i]);
        }
        sim_assert_no_violations();
        shmc_disconnect(c);
}

static void open_in_turn(struct child *parent, void *argument) {
        uint64_t seed = hear_number(parent);
        shmc *c = CONNECT();

        for (uint64_t i = 0; i < 30; i++) {
                uint64_t model = scramble(seed + i) % 10;

                assert_newest(c, "card", format("m%" PRIu64, model), model + 1);
                ASSERT_OK(shmc_sync(c));
        }
        shmc_disconnect(c);
}

/* Nobody waits, and the host has no byte to spare. */
TEST(three_clients_swap_models_at_once, .n_loops = N_VENDORS) {
        uint64_t on_host = align_up(70001, page_size()) + page_size();
        shmc *c = daemon_connect(start_on_card(
                &vendors[_i],
                format("MaxSize=12M\nPark=yes\n[Device host]\nUserQuota=%" PRIu64 "\n",
                       8 * on_host)));
        struct child *clients[3];

        for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
                clients[i] = child_start(open_in_turn, NULL);
        for (uint64_t i = 0; i < 10; i++)
                PUBLISH(c, format("m%" PRIu64, i), i + 1, .heap = "card");
        ASSERT_OK(shmc_sync(c));
        for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
                tell_number(clients[i], test_seed(1) + 100 * i);
        for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
                child_join(clients[i]);
        sim_assert_no_violations();
        shmc_disconnect(c);
}

TEST(parked_set_is_saved_without_its_card, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        struct daemon *d = start_on_card(vendor, "");
        const char *before = format("%s/before", d->folder), *after = format("%s/after", d->folder);
        shmc *c = daemon_connect(d);

        PUBLISH(c, "net", 1, .heap = "card");
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(SHMCTL("save", "net", before, "--heap=card").status, 0);
        ASSERT_CONTAINS(SHMCTL("drain", vendor->card).output, "is off");
        SIMCTL("fail", "*");
        ASSERT_CONTAINS(SHMCTL("save", "net", after, "--heap=card").output, "Saved net");
        ASSERT_EQ(RUN("cmp", before, after).status, 0);
        ASSERT_EQ(place_of(c, "net"), PROTO_SET_PARKED);
        shmc_disconnect(c);
}

TEST(parked_copy_lasts_while_it_is_read, .n_loops = N_VENDORS) {
        struct daemon *d = start_on_card(&vendors[_i], "");
        shmc *c = daemon_connect(d);
        shmc_set *s;

        PUBLISH(c, "net", 1, .heap = "card");
        ASSERT_OK(park(c, "net"));
        ASSERT_OPEN_FAILS(c, "net", -EINVAL, .heap = "card",
                          .flags = PROTO_AS_PARKED | SHMC_WRITABLE);
        s = OPEN_VERSION(c, "net", .heap = "card", .flags = PROTO_AS_PARKED);
        ck_assert_str_eq(shmc_buffer_device(shmc_set_entry(s, 0)->buffer), "host");
        assert_newest(c, "card", "net", 1);
        daemon_restart(d, SIGKILL);
        ASSERT_EQ(place_of(c, "net"), PROTO_SET_IN_PLACE);
        ck_assert_uint_gt(heap_info(c, "@host").reserved, 0);
        assert_sample(s, 1);
        shmc_set_close(s);
        WAIT_UNTIL(heap_info(c, "@host").reserved == 0);
        shmc_disconnect(c);
}

TEST(load_parks_others_or_says_why_it_cannot) {
        struct daemon *d =
                start_on_card(&vendors[1], "MaxSize=2M\nPark=yes\n[Device host]\nUserQuota=1M\n");
        const char *path = format("%s/model", d->folder);
        shmc *c = daemon_connect(d);

        ASSERT_EQ(RUN("truncate", "-s", "1M", path).status, 0);
        ASSERT_EQ(SHMCTL("load", "first", path, "--heap=card").status, 0);
        ASSERT_EQ(SHMCTL("load", "second", path, "--heap=card").status, 0);
        ASSERT_EQ(place_of(c, "first"), PROTO_SET_PARKED);
        ASSERT_CONTAINS(SHMCTL("load", "third", path, "--heap=card").output, "UserQuota=");

        /* Another layout needs no comparison, so the parked version need not come back. */
        ASSERT_OK(shmc_set_unlink(c, "card", "second"));
        ASSERT_EQ(RUN("truncate", "-s", "1K", path).status, 0);
        ASSERT_EQ(SHMCTL("load", "first", path, "--heap=card").status, 0);
        ASSERT_EQ(count_occurrences(daemon_log(d), "Parked set"), 1);
        ASSERT_EQ(count_occurrences(daemon_log(d), "Brought back"), 0);
        shmc_disconnect(c);
}

TEST(waiting_open_gets_the_room_of_a_set_that_falls_idle, .n_loops = 2 * N_VENDORS) {
        bool parks = _i < (int)N_VENDORS;
        shmc *c = daemon_connect(start_on_card(&vendors[_i % N_VENDORS],
                                               parks ? "MaxSize=4M\nPark=yes\n" : "MaxSize=4M\n"));
        struct child *opener = child_start(serve_calls, &(uint64_t){ SHMC_FOREVER });
        shmc_set *s;

        PUBLISH(c, "first", 1, .heap = "card");
        ASSERT_OK(park(c, "first"));
        PUBLISH(c, "second", 2, .heap = "card");
        s = OPEN_VERSION(c, "second", .heap = "card");
        tell(opener, "open first");
        WAIT_UNTIL(place_of(c, "first") == PROTO_SET_RETURNING);
        ASSERT_OPEN_FAILS(c, "first", -EDQUOT, .heap = "card", .wait_usec = SHORT_SET_WAIT_USEC);
        shmc_set_close(s);
        if (!parks) {
                ASSERT_OPEN_FAILS(c, "first", -EDQUOT, .heap = "card");
                ASSERT_OK(park(c, "second"));
        }
        ASSERT_HEARS(opener, 0);
        ASSERT_EQ(place_of(c, "second"), PROTO_SET_PARKED);
        shmc_disconnect(c);
}

TEST(drain_parks_sets_as_they_fall_idle, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        struct daemon *d = start_on_card(vendor, "");
        shmc *c = daemon_connect(d);
        struct child *opener = child_start(serve_calls, &(uint64_t){ SHMC_FOREVER });
        shmc_set *s;

        for (uint64_t i = 0; i < 6; i++)
                PUBLISH(c, format("m%" PRIu64, i), 1, .heap = "card");
        s = OPEN_VERSION(c, "m0", .heap = "card");
        ASSERT_CONTAINS(SHMCTL("drain", vendor->card).output, "m0 v");
        ASSERT_EQ(heap_info(c, "card").reserved, SAMPLE_ON_CARD);
        daemon_restart(d, SIGKILL);
        ASSERT_OK(shmc_set_suspend(s));
        WAIT_FOR_STATE(c, vendor->card, PROTO_DEVICE_OFF);

        ASSERT_FAILS(shmc_set_resume(s, NULL), -ENODEV, "is off");
        ASSERT_OPEN_FAILS(c, "m1", -ENODEV, .heap = "card", .wait_usec = SHORT_SET_WAIT_USEC);
        tell(opener, "open m1");
        WAIT_UNTIL(place_of(c, "m1") == PROTO_SET_RETURNING);
        ASSERT_EQ(SHMCTL("enable", vendor->card).status, 0);
        ASSERT_HEARS(opener, 0);
        ASSERT_OK(shmc_set_resume(s, NULL));
        assert_sample(s, 1);
        shmc_set_close(s);
        shmc_disconnect(c);
}

TEST(card_can_be_reset_once_drain_returns, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        shmc *c = daemon_connect(start_on_card(vendor, ""));
        shmc_set *s = OPEN_DRAFT(c, "model", .heap = "card", .flags = SHMC_BUILD | SHMC_NO_MAP);

        ASSERT_OK(shmc_set_add(s, "large", set_alloc(s, LARGE), 0, LARGE, NULL));
        ASSERT_OK(shmc_set_commit(s));
        ASSERT_CONTAINS(SHMCTL("drain", vendor->card).output, "is off");
        ASSERT_EQ(SIMCTL("reset", vendor->number).status, 0);
        ASSERT_EQ(place_of(c, "model"), PROTO_SET_PARKED);
        shmc_set_close(s);
        shmc_disconnect(c);
}
