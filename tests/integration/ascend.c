/* SPDX-License-Identifier: MIT */

/* What only an accelerator has: device numbers, pinned segments, peers and other servers. */

#include "hal/ascend/driver.h"
#include "hal/user.h"
#include "tests/support/harness.h"

#define CARD_HEAP "[Heap card]\nDevice=ascend:6\nMaxSize=32M\n"

static void finish(shmc *c) {
        ASSERT_OK(shmc_sync(c));
        shmc_disconnect(c);
        sim_assert_clean();
}

TEST(each_model_gets_its_route, .n_loops = N_SIM_MODELS) {
        static const char *const expected[N_SIM_MODELS][3] = {
                { "Ascend910B1", "V4", "vmm-v2" },      { "Ascend910_9391", "V4", "vmm-v2" },
                { "Ascend950PR_9599", "V4", "vmm-v2" }, { "Ascend910B2", "V3", "vmm-v1" },
                { "Ascend910B4", "V1", "legacy" },      { "Ascend910B3", "V2", "legacy" },
                { "Ascend910_9392", "V3", "legacy" },
        };
        shmc *c = daemon_connect(DAEMON_START(.model = sim_models[_i],
                                              .config = "[Device ascend:1]\nRoute=legacy\n"));
        struct msg_device device = device_info(c, "ascend:6");

        ASSERT_EQ(device.state, PROTO_DEVICE_READY);
        ck_assert_str_eq(device.model, expected[_i][0]);
        ASSERT_CONTAINS(device.driver, expected[_i][1]);
        ck_assert_str_eq(device.route, expected[_i][2]);
        ASSERT_EQ(device.capacity, 8 * GIB);
        ck_assert_str_eq(device_info(c, "ascend:1").route, "legacy");
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "ascend:2", .heap = "@ascend:2");
        finish(c);
}

TEST(a_310p_is_asked_for_ddr, .n_loops = 3) {
        static const char *const routes[] = { "vmm-v2", "vmm-v1", "legacy" };
        shmc *c = daemon_connect(
                DAEMON_START(.model = "310p",
                             .config = format("[Device ascend]\nRoute=%s\n", routes[_i])));
        shmc_buffer *b = ALLOC(c, 2 * MIB, .heap = "@ascend:6", .flags = SHMC_DEDICATED);

        ASSERT_EQ(device_info(c, "ascend:6").total, 8 * GIB);
        ASSERT_EQ(heap_info(c, "@ascend:6").reserved, 4 * MIB);
        fill(b, 1);
        ASSERT_FILLED(b, 1);
        shmc_release(b);
        finish(c);
}

/* Found below a prefix, or on the linker's path in two spellings; or named already. */
TEST(the_keeper_tells_the_runtime_where_cann_is, .n_loops = 4) {
        const char *home = make_folder(format("%s/cann", test_folder()));
        const char *inner = make_folder(format("%s/aarch64-linux", home));
        const char *paths[] = { "", format("%s/lib64/", home), format("%s/lib64", inner), "" };
        shmc *c;

        ASSERT_SYS(symlink(build_path("tests/sim/lib"), format("%s/lib64", inner)));
        ASSERT_SYS(symlink("aarch64-linux/lib64", format("%s/lib64", home)));
        c = daemon_connect(
                DAEMON_START(.model = "910b",
                             .config = format("[Device ascend]\nLibraryDirectory=%s\n",
                                              test_folder()),
                             .environment = STRINGS(
                                     format("LD_LIBRARY_PATH=%s", paths[_i]),
                                     format("ASCEND_SIM_CANN=%s", _i < 3 ? home : "/elsewhere"),
                                     _i < 3 ? "ASCEND_HOME_PATH" : "ASCEND_HOME_PATH=/elsewhere")));
        shmc_release(ALLOC(c, 1, .heap = "@ascend:6", .flags = SHMC_NO_MAP | SHMC_DEDICATED));
        finish(c);
}

TEST(machine_without_the_driver_has_only_host) {
        shmc *c;

        if (access("/usr/local/Ascend", F_OK) == 0)
                test_skip("this machine has the driver");
        c = daemon_connect(DAEMON_START(.config = "[Daemon]\nDefaultDevice=ascend:0\n" CARD_HEAP));
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "libascend_hal.so");
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "ascend:6", .heap = "card");
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "LD_LIBRARY_PATH", .heap = "@ascend:0");
        ck_assert_ptr_null(device_info(c, "ascend:0").name);
        shmc_release(ALLOC(c, 1, .heap = "@host"));
        shmc_disconnect(c);
}

/* Logical ids 0 and 1 in a container with two cards, or user ids 0 and 1 beside torch_npu. */
TEST(local_numbers_are_the_callers_own, .n_loops = 4) {
        shmc *c = daemon_connect(DAEMON_START(.model = _i / 2 ? "gva-v2" : "910b"));
        shmc_buffer *b;

        if (_i % 2)
                setenv("ASCEND_SIM_DEVICES", "0,6", 1);
        else
                setenv("ASCEND_RT_VISIBLE_DEVICES", "1,2", 1);
        for (int local = 0; local < 2; local++) {
                const char *physical = local ? "6" : "0";

                b = ALLOC(c, 100, .heap = format("@ascend:local:%d", local),
                          .flags = SHMC_DEDICATED);
                ck_assert_str_eq(shmc_buffer_device(b), format("ascend:%s", physical));
                ASSERT_EQ(shmc_buffer_local_device(b), local);
                ck_assert_str_eq(SIMCTL("used", physical).output, "2097152\n");
                fill(b, 1);
                ASSERT_FILLED(b, 1);
                shmc_release(b);
        }
        CREATE_HEAP(c, "named", .device = "ascend:local:1");
        ck_assert_str_eq(heap_info(c, "named").device, "ascend:6");

        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "2", .heap = "@ascend:local:2");
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "ascend:3", .heap = "@ascend:3", .flags = SHMC_DEDICATED);
        ASSERT_EQ(heap_info(c, "@ascend:3").n_buffers, 0);
        finish(c);
}

TEST(address_is_one_that_kernels_can_use, .n_loops = 2) {
        shmc *c = daemon_connect(DAEMON_START(.model = _i ? "gva-v1" : "910b"));
        shmc_buffer *buffers[2];
        const char *address;
        char text[6] = "";

        CREATE_HEAP(c, "card", .device = "ascend:6");
        buffers[0] = ALLOC(c, 1, .heap = "card");
        buffers[1] = ALLOC(c, 100, .heap = "card");
        address = format("%p", shmc_buffer_address(buffers[1]));
        ASSERT_EQ(SIMCTL("poke", format("%d", getpid()), address, "hello").status, 0);
        ASSERT_OK(shmc_read(buffers[1], 0, text, 5));
        ck_assert_str_eq(text, "hello");
        shmc_release_many(2, buffers);
        ASSERT_OK(shmc_heap_remove(c, "card"));
        finish(c);
}

TEST(finishing_waits_on_that_device_and_keeps_the_context) {
        struct error error;
        void *context = NULL;

        sim_use("910b");
        SIMCTL("fail", "aclrtSynchronizeDevice:device=6:once");
        ASSERT_EQ(hal_ascend_user.finish(1, NULL, &error), 0);
        ASSERT_EQ(hal_ascend_user.finish(2, NULL, &error), -ECANCELED);
        ASSERT_CONTAINS(error.text, "aclrtSynchronizeDevice");
        ASSERT_EQ(hal_ascend_user.finish(4, NULL, &error), -ENODEV);
        ASSERT_EQ(ascend_api()->aclrtGetCurrentContext(&context), ASCEND_ACL_ERROR_RT_CONTEXT_NULL);
        sim_assert_clean();
}

static void import_onto_peer(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        const char *token = hear(parent);
        shmc_buffer *b;

        ASSERT_IMPORT_FAILS(c, token, -EINVAL, "host", .device = "host");
        ASSERT_IMPORT_FAILS(c, token, -ENODEV, "ascend:2", .device = "ascend:2");
        b = IMPORT(c, token, .device = "ascend:local:0");
        ck_assert_str_eq(shmc_buffer_device(b), "ascend:3");
        ASSERT_FILLED(b, 1);
        fill(b, 2);
        shmc_release(b);
}

/* The token is for one use, so the refused imports must leave it valid. */
TEST(import_onto_another_device_enables_peer_access, .n_loops = N_SIM_MODELS) {
        struct daemon *d = DAEMON_START(.model = sim_models[_i], .config = CARD_HEAP);
        struct child *child = child_start(import_onto_peer, NULL);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, 5000, .heap = "card", .flags = SHMC_DEDICATED);

        fill(b, 1);
        tell(child, EXPORT(b, .flags = SHMC_ONCE));
        child_join(child);
        ASSERT_CONTAINS(SIMCTL("calls").output, "aclrtDeviceEnablePeerAccess");
        ASSERT_FILLED(b, 2);
        shmc_release(b);
        finish(c);
}

static void import_and_release(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        shmc_buffer *b = IMPORT(c, hear(parent));

        meet(parent);
        shmc_release(b);
        meet(parent);
        hear(parent);
        ASSERT_OK(shmc_sync(c));
        linger();
}

TEST(segment_is_freed_only_after_its_importer_has_let_go, .n_loops = 2) {
        struct daemon *d = DAEMON_START(.model = _i ? "gva-v3" : "910b", .config = CARD_HEAP);
        const char *letting_go = _i ? "halShmemCloseHandle" : "halMemRelease";
        struct child *child = child_start(import_and_release, NULL);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, filling(32 * MIB), .heap = "card");

        SIMCTL("stall", format("%s:pid=%d", letting_go, child->pid));
        tell(child, EXPORT(b));
        meet(child);
        shmc_release(b);
        ASSERT_EQ(SIMCTL("wait-stalled", letting_go).status, 0);
        ASSERT_EQ(heap_info(c, "card").reserved, 32 * MIB);
        ASSERT_ALLOC_FAILS(c, 1, -EDQUOT, "card", .heap = "card");
        ck_assert_str_eq(SIMCTL("used", "6").output, "33554432\n");

        SIMCTL("lift");
        meet(child);
        WAIT_UNTIL(heap_info(c, "card").reserved == 0);
        finish(c);
}

/* The importer lets go by shmc_sync(), or by dying. */
TEST(unused_mapping_keeps_its_segment_on_the_account, .n_loops = 2) {
        struct daemon *d = DAEMON_START(.model = "gva-v2", .config = CARD_HEAP);
        struct child *child = child_start(import_and_release, NULL);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, 100, .heap = "card");
        uint64_t reserved = heap_info(c, "card").reserved;

        tell(child, EXPORT(b));
        meet(child);
        meet(child);
        shmc_release(b);
        ASSERT_OK(shmc_sync(c));
        WAIT_UNTIL(heap_info(c, "card").n_buffers == 0);
        ASSERT_ALLOC_FAILS(c, filling(32 * MIB), -EDQUOT, "card", .heap = "card");
        ASSERT_EQ(heap_info(c, "card").reserved, reserved);
        ASSERT_EQ(strtoull(SIMCTL("used", "6").output, NULL, 10), reserved);

        if (_i)
                child_kill(child);
        else
                tell(child, "let go");
        shmc_release(ALLOC(c, filling(32 * MIB), .heap = "card", .wait_usec = PATIENCE_USEC));
        finish(c);
}

static void import_on_other_server(struct child *parent, void *argument) {
        const struct daemon *d = argument;
        const char *local = hear(parent), *fabric = hear(parent);
        shmc_buffer *b;
        shmc *c;

        setenv("ASCEND_SIM_SERVER", "1", 1);
        c = daemon_connect(d);
        ASSERT_IMPORT_FAILS(c, local, -ESTALE, "");
        b = IMPORT(c, fabric, .device = "ascend:0");
        ASSERT_EQ(shmc_buffer_size(b), 70001);
        ASSERT_FILLED(b, 1);
        fill(b, 2);
        ASSERT_EQ(daemon_status(c).reserved, 0);
        shmc_release(b);
        meet(parent);

        hear(parent);
        ASSERT_IMPORT_FAILS(c, fabric, -ESTALE, "", .device = "ascend:0");
}

TEST(fabric_token_crosses_servers) {
        struct daemon *here = DAEMON_START(.model = "910c", .config = CARD_HEAP "Fabric=yes\n");
        struct daemon *there =
                DAEMON_START(.model = "910c", .environment = STRINGS("ASCEND_SIM_SERVER=1"));
        struct child *child = child_start(import_on_other_server, there);
        shmc *c = daemon_connect(here);
        shmc_buffer *b = ALLOC(c, 70001, .heap = "card", .flags = SHMC_DEDICATED);

        fill(b, 1);
        tell(child, EXPORT(b));
        tell(child, EXPORT(b, .flags = SHMC_FABRIC));
        meet(child);
        ASSERT_FILLED(b, 2);
        shmc_release(b);
        finish(c);
        tell(child, "gone");
        child_join(child);
}
