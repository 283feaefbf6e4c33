/* SPDX-License-Identifier: MIT */

/* Which cards there are, and what each process calls them. */

#include <dlfcn.h>
#include <signal.h>

#include "tests/cuda/fixture.h"

TEST(cards_are_numbered_in_bus_order, .n_loops = 2) {
        const char *setting = _i ? "CUDA_VISIBLE_DEVICES=3,1,0,2" : "CUDA_VISIBLE_DEVICES";
        shmc *c = daemon_connect(DAEMON_START(.model = SIM_CUDA, .environment = STRINGS(setting)));

        for (size_t i = 0; i < ARRAY_SIZE(uuids); i++) {
                struct msg_device device = device_info(c, format("cuda:%zu", i));

                ASSERT_EQ(device.state, PROTO_DEVICE_READY);
                ck_assert_str_eq(heap_info(c, format("@cuda:%s", uuids[i])).device, device.name);
                ck_assert_str_eq(device.model, "Simulated NVIDIA GPU");
                ck_assert_str_eq(device.driver, "580.65.06 (CUDA 13.0)");
                ASSERT_EQ(device.total, 8 * GIB);
                ASSERT_EQ(device.features, HAL_GUARDS_FAULT | HAL_KEEPS_ADDRESSES |
                                                   HAL_MAPPINGS_PIN | HAL_MAPS_READ_ONLY);
        }
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "cuda:4", .heap = "@cuda:4");
        finish(c);
}

/* The simulator charges a context 256 MiB. */
TEST(only_a_card_in_use_pays_for_a_context) {
        shmc *c = daemon_connect(card_daemon());
        shmc_buffer *b;

        WAIT_UNTIL(device_info(c, "cuda:1").free == 8 * GIB);
        ASSERT_EQ(count_calls("cuDevicePrimaryCtxRetain"), 0);
        b = ALLOC(c, GRANULE, .heap = "card", .flags = SHMC_NO_MAP | SHMC_DEDICATED);
        WAIT_UNTIL(device_info(c, "cuda:1").free == 8 * GIB - 256 * MIB - GRANULE);
        ASSERT_EQ(device_info(c, "cuda:0").free, 8 * GIB);
        shmc_release(b);
        WAIT_UNTIL(device_info(c, "cuda:1").free == 8 * GIB);
        finish(c);
}

TEST(cards_work_without_nvml) {
        shmc *c = daemon_connect(DAEMON_START(.model = SIM_CUDA,
                                              .environment = STRINGS("CUDA_SIM_FAIL=nvmlInit_v2")));

        ck_assert_str_eq(device_info(c, "cuda:1").driver, "unknown (CUDA 13.0)");
        WAIT_UNTIL(device_info(c, "cuda:1").free == 8 * GIB - 256 * MIB);
        finish(c);
}

static const struct view {
        const char *variable, *value;
        const char *cards; /* the machine-wide number of each local one */
} views[] = {
        { "CUDA_DEVICE_ORDER", "FASTEST_FIRST", "2013" },
        { "CUDA_DEVICE_ORDER", "PCI_BUS_ID", "0123" },
        { "CUDA_VISIBLE_DEVICES", "3,0", "32" },
        { "CUDA_VISIBLE_DEVICES", "GPU-1b9e,GPU-c0", "10" },
        { "CUDA_SIM_DEVICES", "3", "3" }, /* a container */
        { "CUDA_VISIBLE_DEVICES", "", "" },
};

TEST(each_process_has_its_own_view, .n_loops = ARRAY_SIZE(views)) {
        const struct view *view = &views[_i];
        shmc *c = daemon_connect(card_daemon());
        size_t n = strlen(view->cards);

        setenv(view->variable, view->value, 1);
        for (size_t number = 0; number < ARRAY_SIZE(uuids); number++) {
                const char *seen = strchr(view->cards, '0' + (int)number);
                const char *device = format("cuda:%zu", number);
                shmc_buffer *b;

                if (!seen) {
                        ASSERT_ALLOC_FAILS(c, 1, -ENODEV,
                                           format("cannot see %s (%s)", device, uuids[number]),
                                           .heap = format("@%s", device), .flags = SHMC_DEDICATED);
                        ASSERT_CONTAINS(shmc_last_error(), strstr(view->variable, "SIM")
                                                                   ? "container"
                                                                   : view->variable);
                        ASSERT_EQ(heap_info(c, format("@%s", device)).n_buffers, 0);
                        continue;
                }
                b = ALLOC(c, 100, .heap = format("@cuda:local:%td", seen - view->cards),
                          .flags = SHMC_DEDICATED);
                ck_assert_str_eq(shmc_buffer_device(b), device);
                ASSERT_EQ(shmc_buffer_local_device(b), seen - view->cards);
                ASSERT_EQ(strtoull(SIMCTL("used", format("%zu", number)).output, NULL, 10),
                          GRANULE);
                fill(b, 1);
                ASSERT_FILLED(b, 1);
                shmc_release(b);
        }
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, format("sees %zu card", n),
                           .heap = format("@cuda:local:%zu", n));
        finish(c);
}

/* Its numbers then leave the hidden ones out, and still no client takes one card for another. */
TEST(keeper_may_see_fewer_cards_than_a_client) {
        shmc *c = daemon_connect(DAEMON_START(.model = SIM_CUDA,
                                              .config = "[Device cuda]\nUserAccess=all\n",
                                              .environment = STRINGS("CUDA_SIM_DEVICES=1,3")));
        shmc_buffer *b = ALLOC(c, 100, .heap = "@cuda:local:3", .flags = SHMC_DEDICATED);

        ck_assert_str_eq(shmc_buffer_device(b), "cuda:1");
        ck_assert_str_eq(SIMCTL("used", "3").output, "2097152\n");
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, uuids[2], .heap = "@cuda:local:0");
        shmc_release(b);
        finish(c);
}

#define SHMCTL(...) RUN(build_path("client/shmctl/shmctl"), __VA_ARGS__)

static const char *removal_of(int card) {
        return format("%s/cuda/removed.%d", getenv("CUDA_SIM_DIR"), card);
}

static void assert_is_card(shmc *c, int number, int card) {
        WAIT_UNTIL(device_info(c, format("cuda:%d", number)).state == PROTO_DEVICE_READY);
        ck_assert_str_eq(device_info(c, format("cuda:%d", number)).identity, uuids[card]);
}

TEST(card_that_fails_or_hangs_at_the_start_does_so_alone, .n_loops = 4) {
        struct daemon *d = DAEMON_NEW(.model = SIM_CUDA);
        const char *call = _i & 1 ? "cuInit" : "*";
        shmc *c;

        SIMCTL(_i & 2 ? "stall" : "fail", format("%s:device=1", call));
        c = daemon_connect(daemon_start(d));
        for (int i = 0; i < 4; i += 1 + (i == 0))
                shmc_release(
                        ALLOC(c, 1, .heap = format("@cuda:%s", uuids[i]), .flags = SHMC_NO_MAP));
        if (!(_i & 2))
                ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "cuda:1 could not be opened",
                                   .heap = format("@cuda:%s", uuids[1]));
        SIMCTL("lift");
        for (int i = 0; i < 4; i++)
                assert_is_card(c, i, i);
        shmc_disconnect(c);
}

TEST(no_call_concerns_a_card_that_is_off) {
        struct daemon *d = DAEMON_NEW(.model = SIM_CUDA, .split = true,
                                      .config = "[Device cuda:0]\nEnable=no\n");
        shmc *c;

        SIMCTL("fail", "*:device=0");
        c = daemon_connect(daemon_start(d));
        assert_is_card(c, 1, 1);
        ASSERT_CONTAINS(SHMCTL("drain", "cuda:1").output, "is off");
        SIMCTL("fail", "*:device=1");
        ASSERT_CONTAINS(SHMCTL("drain", "cuda:2").output, "is off");
        ASSERT_CONTAINS(SHMCTL("enable", "cuda:2").output, "is ready");

        daemon_end_keeper(d, SIGKILL);
        daemon_start(d);
        daemon_wait_for_log(d, "Serving again");
        assert_is_card(c, 2, 2);
        assert_is_card(c, 3, 3);
        ck_assert_str_eq(SIMCTL("rules").output, "fail * seen=0 hits=0\nfail * seen=0 hits=0\n");
        shmc_disconnect(c);
}

/* NVML's numbers shift, and they are all that is known of such a card. */
TEST(card_that_was_never_open_is_not_taken_for_another) {
        struct daemon *d =
                DAEMON_START(.model = SIM_CUDA, .config = "[Device cuda:1]\nEnable=no\n");
        shmc *c = daemon_connect(d);

        assert_is_card(c, 2, 2);
        ASSERT_CONTAINS(SHMCTL("drain", "cuda:2").output, "is off");
        write_file(removal_of(1), "");
        write_file(d->config_path, "");
        ASSERT_OK(inspect_reload(c));
        ASSERT_CONTAINS(SHMCTL("enable", "cuda:1").output, "its slot is unknown");
        ASSERT_EQ(SIMCTL("reset", "2").status, 0);
        ASSERT_CONTAINS(SHMCTL("enable", "cuda:2").output, "is ready");
        assert_is_card(c, 2, 2);

        ASSERT_SYS(unlink(removal_of(1)));
        assert_is_card(c, 1, 1);
        shmc_disconnect(c);
}

TEST(card_that_first_opens_during_a_count_is_listed_once) {
        struct daemon *d =
                DAEMON_START(.model = SIM_CUDA, .config = "[Device cuda:1]\nEnable=no\n");
        shmc *c = daemon_connect(d);

        assert_is_card(c, 0, 0);
        assert_is_card(c, 2, 2);
        assert_is_card(c, 3, 3);
        ASSERT_CONTAINS(SHMCTL("drain", "cuda:2").output, "is off");
        SIMCTL("stall", "nvmlDeviceGetCount_v2:once");
        ASSERT_CONTAINS(SHMCTL("enable", "cuda:0").output, "is ready");
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
        write_file(d->config_path, "");
        ASSERT_OK(inspect_reload(c));
        assert_is_card(c, 1, 1);
        SIMCTL("lift");

        /* This waits for the count. */
        ASSERT_CONTAINS(SHMCTL("enable", "cuda:2").output, "is ready");
        ASSERT(!strstr(SHMCTL("devices").output, "cuda:4"), "%s", daemon_log(d));
        shmc_disconnect(c);
}

TEST(card_in_a_new_slot_is_found_once_no_other_is_off) {
        struct daemon *d = DAEMON_NEW(.model = SIM_CUDA);
        shmc *c;

        SIMCTL("rules");
        write_file(removal_of(0), "");
        c = daemon_connect(daemon_start(d));
        for (int i = 0; i < 3; i++)
                assert_is_card(c, i, i + 1);
        ASSERT_CONTAINS(SHMCTL("drain", "cuda:1").output, "is off");
        ASSERT_CONTAINS(SHMCTL("drain", "cuda:2").output, "is off");
        SIMCTL("fail", "*:device=3");
        ASSERT_SYS(unlink(removal_of(0)));
        ASSERT_CONTAINS(SHMCTL("enable", "cuda:1").output, "is ready");
        ASSERT_CONTAINS(SIMCTL("rules").output, "seen=0");

        SIMCTL("lift");
        ASSERT_CONTAINS(SHMCTL("enable", "cuda:2").output, "is ready");
        for (int i = 0; i < 4; i++)
                assert_is_card(c, i, (i + 1) % 4);
        ASSERT(!strstr(daemon_log(d), "A heap is configured"), "%s", daemon_log(d));
        shmc_disconnect(c);
}

static const struct {
        const char *setting, *words;
} obstacles[] = {
        { "CUDA_VISIBLE_DEVICES=", "shows the keeper no card" },
        { "CUDA_SIM_UNSUPPORTED=102", "virtual memory management" },
        { "CUDA_SIM_UNSUPPORTED=103", "as a descriptor" },
        { "CUDA_SIM_COMPUTE_MODE=2", "-c DEFAULT" },
        { "CUDA_SIM_COMPUTE_MODE=3", "-c DEFAULT" },
        { "CUDA_SIM_FAIL=cuInit:code=34", "toolkit's stub" },
        { "CUDA_SIM_FAIL=cuInit:code=803", "different releases" },
};

TEST(unusable_card_says_why, .n_loops = ARRAY_SIZE(obstacles)) {
        shmc *c = daemon_connect(
                DAEMON_START(.model = SIM_CUDA, .environment = STRINGS(obstacles[_i].setting)));

        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, obstacles[_i].words, .heap = "@cuda:0");
        shmc_release(ALLOC(c, 1, .heap = "@host"));
        finish(c);
}

static void use_the_card(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        shmc_release(ALLOC(c, 1, .heap = "card", .flags = SHMC_DEDICATED));
        shmc_disconnect(c);
}

TEST(the_keeper_leaves_mps_to_the_users) {
        shmc *c;

        test_needs_root();
        setenv("CUDA_SIM_MPS", "1", 1);
        c = daemon_connect(card_daemon());
        ASSERT_EQ(device_info(c, "cuda:1").state, PROTO_DEVICE_READY);
        child_join(child_start_as((struct identity){ .uid = 61001, .gid = 61001 }, use_the_card,
                                  NULL));
        finish(c);
}

TEST(an_exclusive_card_takes_joining_mps, .n_loops = 2) {
        shmc *c;

        setenv("CUDA_SIM_MPS", "1", 1);
        setenv("CUDA_SIM_COMPUTE_MODE", "3", 1);
        c = daemon_connect(
                DAEMON_START(.model = SIM_CUDA, .config = _i ? "[Device cuda]\nMPS=yes\n" : ""));
        if (_i)
                shmc_release(ALLOC(c, 1, .heap = "@cuda:1", .flags = SHMC_DEDICATED));
        else
                ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "MPS=yes", .heap = "@cuda:1");
        finish(c);
}

TEST(lesser_cards_work, .n_loops = 2) {
        static const char *const settings[][2] = { { "CUDA_SIM_UNSUPPORTED", "110" },
                                                   { "CUDA_SIM_GRANULARITY", "64K" } };
        shmc_buffer *b;
        shmc *c;

        setenv(settings[_i][0], settings[_i][1], 1);
        c = daemon_connect(card_daemon());
        ASSERT_EQ(device_info(c, "cuda:1").granularity, _i ? 64 * KIB : GRANULE);
        b = ALLOC(c, 70001, .heap = "card", .flags = SHMC_GUARD_FRONT, .alignment = 2 * MIB);
        ASSERT_EQ((uintptr_t)shmc_buffer_address(b) % (2 * MIB), 0);
        ASSERT_EQ(touch((char *)shmc_buffer_address(b) - 1, false), -EFAULT);
        fill(b, 1);
        ASSERT_FILLED(b, 1);
        shmc_release(b);
        sim_assert_clean_but_for_quarantine();
        shmc_disconnect(c);
}

TEST(missing_or_broken_driver_is_told, .n_loops = 3) {
        const char *library = format("%s/lib/libcuda.so.1", test_shared_folder());
        static const char *const words[] = { "install the NVIDIA driver", "does not load",
                                             "lacks cu" };
        struct error error;

        unlink(library);
        if (_i == 0 && dlopen("libcuda.so.1", RTLD_LAZY))
                test_skip("this machine has the driver");
        if (_i == 1)
                write_file(library, "not a library");
        if (_i == 2)
                ASSERT_SYS(symlink(build_path("tests/hal/libfixture-bottom.so"), library));
        hal_cuda_user.needs->load(&error);
        unlink(library);
        ASSERT_EQ(error.code, _i == 0 ? -ENOENT : -ENODEV);
        ASSERT_CONTAINS(error.text, words[_i]);
}
