/* SPDX-License-Identifier: MIT */

/* Calls to the Ascend driver that fail or stall. */

#include "tests/hal/sweep.h"

#define TIMEOUT_USEC (400 * USEC_PER_MSEC)

static const char *const routes[][2] = {
        { "910b", "vmm-v2" },
        { "vmm-v1", "vmm-v1" },
        { "gva-v2", "legacy" },
        { "gva-v1", "legacy" },
};

static struct daemon *new_daemon(int route) {
        setenv("ASCEND_SIM_DEVICES", "6", 1);
        return DAEMON_NEW(.model = routes[route][0],
                          .config = format("[Limits]\nLogLines=10000\n[Device ascend]\nRoute=%s\n",
                                           routes[route][1]));
}

static struct sweep new_sweep(int route) {
        return (struct sweep){
                .daemon = new_daemon(route),
                .device = "ascend:6",
                .rules_variable = "ASCEND_SIM_FAIL",
                .freeing = "halMemUnmap halMemAddressFree halMemRelease halMemFree "
                           "halShmemCloseHandle halShmemDestroyHandle",
                .optional = "aclrtCreateContext aclrtDestroyContext halGetSocVersion",
                /* A release has nobody to tell, and tries again later. */
                .sometimes_optional =
                        "aclrtSynchronizeDevice aclrtSetDevice aclrtGetCurrentContext "
                        "aclrtGetLogicDevIdByUserDevId drvDeviceGetPhyIdByIndex",
                .listing = "halMemGetInfo",
                .codeless = "aclrtGetSocName drvDeviceGetBareTgid",
        };
}

TEST(each_call_fails_in_turn_while_serving, .n_loops = ARRAY_SIZE(routes)) {
        ck_assert_uint_ge(sweep_serving(new_sweep(_i)), 12);
}

TEST(each_call_fails_in_turn_while_starting, .n_loops = ARRAY_SIZE(routes)) {
        ck_assert_uint_ge(sweep_starting(new_sweep(_i)), 12);
}

TEST(failed_free_is_logged_and_service_goes_on) {
        struct daemon *d = daemon_start(new_daemon(0));
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, 100, .heap = "@ascend:6", .flags = SHMC_DEDICATED);

        SIMCTL("fail", format("halMemAddressFree:code=" SWEEP_CODE ":once:pid=%u",
                              device_info(c, "ascend:6").driver_pid));
        shmc_release(b);
        ASSERT_CONTAINS(daemon_wait_for_log(d, "halMemAddressFree"), SWEEP_CODE);
        WAIT_UNTIL(heap_info(c, "@ascend:6").reserved == 0);
        ASSERT_EQ(sim_used(), 0);
        shmc_release(ALLOC(c, 100, .heap = "@ascend:6"));
        shmc_disconnect(c);
}

static void allocate_large(struct child *parent, void *argument) {
        shmc *c = CONNECT(.timeout_usec = TIMEOUT_USEC);

        tell(parent, "asking");
        shmc_release(ALLOC(c, GIB, .heap = "@ascend:6"));
        ASSERT_OK(shmc_sync(c));
}

static int count_heap(const struct msg_heap *heap, void *n) {
        ++*(size_t *)n;
        return 0;
}

static void assert_serves(shmc *c, const char *device) {
        shmc_buffer *b = ALLOC(c, 100, .heap = format("@%s", device), .flags = SHMC_DEDICATED);
        size_t n_heaps = 0;

        fill(b, 1);
        shmc_release(b);
        ASSERT_EQ(device_info(c, device).state, PROTO_DEVICE_READY);
        ASSERT_OK(inspect_heaps(c, count_heap, &n_heaps));
        ck_assert_uint_gt(n_heaps, 0);
}

#define STALLING_CONFIG "[Device ascend]\nUserAccess=all\n"

/* A stall lasts until it is lifted, so whatever waited for it would never end. */
TEST(stalled_call_holds_up_no_other_device, .n_loops = 4) {
        static const char *const calls[] = { "halMemCreate", "drvMemsetD8",
                                             "halMemSetPidToShareableHandle", "halMemRelease" };
        struct daemon *d = DAEMON_START(.model = "910b", .config = STALLING_CONFIG);
        shmc *c = daemon_connect(d);
        struct child *child;

        ASSERT_EQ(device_info(c, "ascend:6").state, PROTO_DEVICE_READY);
        SIMCTL("stall",
               format("%s:device=6:once:pid=%u", calls[_i], device_info(c, "ascend:6").driver_pid));
        child = child_start(allocate_large, NULL);
        ASSERT_EQ(SIMCTL("wait-stalled", calls[_i]).status, 0);

        assert_serves(c, "host");
        assert_serves(c, "ascend:3");
        /* The same device goes on too, unless it is stuck in admitting a client. */
        if (!strstr(calls[_i], "SetPid"))
                assert_serves(c, "ascend:6");
        /* Waiting for a driver does not count against the time-out. */
        if (_i == 0)
                usleep(2 * TIMEOUT_USEC);
        ASSERT_EQ(SIMCTL("stalled").status, 0);
        SIMCTL("lift");
        child_join(child);
        sim_assert_clean();
        shmc_disconnect(c);
}

/* While one device opens, and before any has been found. */
TEST(stalled_start_does_not_delay_readiness, .n_loops = 2) {
        struct daemon *d = DAEMON_NEW(.model = "910b", .config = STALLING_CONFIG, .split = _i);
        struct child *child;
        shmc *c;

        ASSERT_EQ(SIMCTL("stall", _i ? "drvGetDevNum" : "aclrtSetDevice:device=6").status, 0);
        c = daemon_connect(daemon_start(d));
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
        child = child_start(allocate_large, NULL);
        hear(child);
        wait_until_asleep(child->pid);

        assert_serves(c, "host");
        if (_i == 0)
                assert_serves(c, "ascend:1");
        ck_assert(!has_exited(child->pid));
        SIMCTL("lift");
        child_join(child);
        sim_assert_clean();
        shmc_disconnect(c);
}

TEST(stalled_driver_does_not_prevent_a_stop, .n_loops = 2) {
        struct daemon *d = DAEMON_NEW(.model = "910b", .split = _i);

        ASSERT_EQ(SIMCTL("stall", "aclrtSetDevice:device=6").status, 0);
        daemon_start(d);
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
        daemon_stop(d);
        WAIT_UNTIL(SIMCTL("stalled").status == 1);
}
