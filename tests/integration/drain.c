/* SPDX-License-Identifier: MIT */

/* Letting go of cards: drain and enable, Enable=no, and cards that are idle. */

#include <signal.h>

#include "tests/integration/cards.h"

static bool can_be_reset(const struct vendor *vendor) {
        return SIMCTL("reset", vendor->number).status == 0;
}

/* It never maps, so that it has no card open itself. */
#define ALLOC_UNMAPPED(c, ...) ALLOC(c, 100, .flags = SHMC_NO_MAP, __VA_ARGS__)

static void wait_for_card(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        announce_wait(parent);
        shmc_release(ALLOC_UNMAPPED(c, .heap = "card", .wait_usec = SHMC_FOREVER));
}

TEST(drained_card_can_be_reset_and_enabled_again, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        struct daemon *d =
                DAEMON_START(.model = vendor->model, .config = cards_config(vendor), .split = true);
        shmc *c = daemon_connect(d);
        shmc_buffer *held = ALLOC_UNMAPPED(c, .heap = "card"), *imported;
        HELD(sibling) = ALLOC_UNMAPPED(c, .heap = "sibling");
        struct outcome drain = SHMCTL("drain", vendor->card);
        struct child *waiter;

        ASSERT_EQ(drain.status, 0);
        ASSERT_CONTAINS(drain.output, format("[%d]", getpid()));
        ASSERT_CONTAINS(SHMCTL("drain", vendor->card, "--json").output, "\"state\": \"draining\"");
        ck_assert(!can_be_reset(vendor));
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "is being drained", .heap = "card");
        daemon_restart(d, SIGKILL);
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "is being drained", .heap = "card");
        imported = IMPORT(c, EXPORT(held), .flags = SHMC_NO_MAP);

        shmc_release(held);
        shmc_release(imported);
        WAIT_FOR_STATE(c, vendor->card, PROTO_DEVICE_OFF);
        ASSERT_CONTAINS(SHMCTL("drain", vendor->card).output, "is off");
        ASSERT_EQ(SHMCTL("devices").status, 0);
        ck_assert(can_be_reset(vendor));
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "shmctl enable", .heap = "card");

        waiter = child_start(wait_for_card, NULL);
        let_wait(waiter, c);
        ASSERT_CONTAINS(SHMCTL("enable", vendor->card).output, "is ready");
        child_join(waiter);
        ASSERT_OK(shmc_check(sibling));
        ASSERT_EQ(device_info(c, vendor->card).n_restarts, 0);
        sim_assert_no_violations();
        shmc_disconnect(c);
}

/* Without NVML it takes a listing, which is the slower: only it asks where card 2 is. */
TEST(replaced_card_is_enabled_under_its_number, .n_loops = 2) {
        struct daemon *d =
                DAEMON_START(.model = SIM_CUDA,
                             .environment = STRINGS(_i ? "CUDA_SIM_FAIL=nvmlInit_v2" : NULL));
        shmc *c = daemon_connect(d);
        const char *old = device_info(c, "cuda:1").identity;

        ASSERT_CONTAINS(SHMCTL("drain", "cuda:1").output, "is off");
        write_file(format("%s/cuda/replaced.1", getenv("CUDA_SIM_DIR")), "");
        SIMCTL("stall", "cuDeviceGetAttribute:device=2:ms=300:once");
        ASSERT_CONTAINS(SHMCTL("enable", "cuda:1").output, "is ready");
        ck_assert_str_ne(device_info(c, "cuda:1").identity, old);
        HELD(on_card) = ALLOC_UNMAPPED(c, .heap = "@cuda:1");
        ASSERT(!strstr(daemon_log(d), "has failed"), "the old card was tried");
        shmc_disconnect(c);
}

/* Such a card still opens. The probe takes longer than a listing waits for a driver. */
TEST(enable_waits_for_the_probe_of_a_dead_card, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        shmc *c = daemon_connect(
                DAEMON_START(.model = vendor->model, .config = cards_config(vendor)));
        const char *create = format("%s:device=%s", vendor->create, vendor->number);
        shmc_buffer *b;

        ASSERT_EQ(device_info(c, vendor->card).state, PROTO_DEVICE_READY);
        SIMCTL("fail", format("%s:code=%s", create, vendor->dead_code));
        ck_assert_int_lt(shmc_alloc(c, 1, SHMC_OPTIONS(alloc, .heap = "card"), &b), 0);
        ASSERT_CONTAINS(SHMCTL("drain", vendor->card).output, "is off");
        SIMCTL("stall", format("%s:ms=1000", create));
        ASSERT_CONTAINS(SHMCTL("enable", vendor->card).output, "but has failed");
        SIMCTL("lift");
        WAIT_FOR_STATE(c, vendor->card, PROTO_DEVICE_READY);
        shmc_disconnect(c);
}

TEST(refused_client_lets_go_of_its_unused_mapping, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        shmc *c = daemon_connect(
                DAEMON_START(.model = vendor->model, .config = cards_config(vendor)));

        shmc_release(ALLOC(c, 100, .heap = "card"));
        ASSERT_CONTAINS(SHMCTL("drain", vendor->card).output, "mapping");
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, vendor->card, .heap = "card");
        WAIT_FOR_STATE(c, vendor->card, PROTO_DEVICE_OFF);
        shmc_disconnect(c);
}

TEST(disabled_card_is_never_opened_and_keeps_its_number, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        const char *off = format("%s[Device %s]\nEnable=no\n", cards_config(vendor), vendor->card);
        struct daemon *d = DAEMON_START(.model = vendor->model, .config = off, .split = true);
        shmc *c = daemon_connect(d);
        shmc_buffer *b;

        ASSERT_EQ(device_info(c, vendor->card).state, PROTO_DEVICE_OFF);
        ASSERT_EQ(device_info(c, vendor->card).total, 0);
        ASSERT_EQ(device_info(c, vendor->sibling).state, PROTO_DEVICE_READY);
        ck_assert(can_be_reset(vendor));
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "Enable=no", .heap = "card");
        ASSERT_CONTAINS(SHMCTL("enable", vendor->card).output, "Enable=no");

        write_file(d->config_path, cards_config(vendor));
        ASSERT_OK(inspect_reload(c));
        WAIT_FOR_STATE(c, vendor->card, PROTO_DEVICE_READY);
        b = ALLOC_UNMAPPED(c, .heap = "card");

        write_file(d->config_path, off);
        daemon_restart(d, SIGTERM);
        WAIT_FOR_STATE(c, vendor->card, PROTO_DEVICE_DRAINING);
        shmc_release(b);
        WAIT_FOR_STATE(c, vendor->card, PROTO_DEVICE_OFF);
        ck_assert(can_be_reset(vendor));
        shmc_disconnect(c);
}

TEST(idle_card_is_closed_and_opened_when_needed, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        shmc *c = daemon_connect(
                DAEMON_START(.model = vendor->model, .config = cards_config(vendor)));
        shmc_buffer *b;

        HELD(on_sibling) = ALLOC_UNMAPPED(c, .heap = "sibling");
        ASSERT_EQ(device_info(c, vendor->card).state, PROTO_DEVICE_READY);
        WAIT_UNTIL(can_be_reset(vendor));
        b = ALLOC(c, 100, .heap = "card");
        fill(b, 1);
        ASSERT_FILLED(b, 1);
        sim_assert_no_violations();
        shmc_disconnect(c);
}

static void try_to_drain(struct child *parent, void *argument) {
        char name[64];

        ASSERT_FAILS(inspect_switch_card(CONNECT(), "cuda:1", false, name, sizeof(name)), -EACCES,
                     "only administrators");
}

TEST(only_administrators_drain_and_only_cards) {
        shmc *c = daemon_connect(DAEMON_START(.model = SIM_CUDA));
        const char *identity = device_info(c, "cuda:3").identity;

        ASSERT_CONTAINS(SHMCTL("drain", "host").output, "no card");
        ASSERT_CONTAINS(SHMCTL("drain", "cuda:9").output, "no device cuda:9");
        ASSERT_CONTAINS(SHMCTL("enable", "card").output, "no device card");
        ASSERT_CONTAINS(SHMCTL("drain", format("cuda:%s", identity)).output, "cuda:3 is off");
        child_join(child_start_as((struct identity){ .uid = 61001 }, try_to_drain, NULL));
        ASSERT_EQ(device_info(c, "cuda:1").state, PROTO_DEVICE_READY);
        shmc_disconnect(c);
}
