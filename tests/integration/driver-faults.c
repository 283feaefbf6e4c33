/* SPDX-License-Identifier: MIT */

/* Driver calls that fail or stall. The simulator tells which calls there are, so none is missed. */

#include "tests/support/harness.h"

#define CODE "4242"
#define TIMEOUT_USEC (400 * USEC_PER_MSEC)

static const char *const routes[][2] = {
        { "910b", "vmm-v2" },
        { "vmm-v1", "vmm-v1" },
        { "gva-v2", "legacy" },
        { "gva-v1", "legacy" },
};

/* Nobody waits for these, and if they fail then the driver keeps the thing. */
static const char freeing[] = " halMemUnmap halMemAddressFree halMemRelease halMemFree "
                              "halShmemCloseHandle halShmemDestroyHandle ";
/* Work goes on without these. */
static const char optional[] = " aclrtCreateContext aclrtDestroyContext halGetSocVersion ";
/* These return a value instead of a code. */
static const char codeless[] = " aclrtGetSocName drvDeviceGetBareTgid ";

static bool is_among(const char *call, const char *list) {
        return strstr(list, format(" %s ", call));
}

/* Steps through the output of `ascend-simctl calls`. */
static bool next_call(const char **list, const char **ret_name, unsigned long *ret_count) {
        size_t length = strcspn(*list, " ");
        char *end;

        if (length == 0)
                return false;
        *ret_name = format("%.*s", (int)length, *list);
        *ret_count = strtoul(*list + length, &end, 10);
        *list = end + 1;
        return true;
}

static struct daemon *new_daemon(int route) {
        setenv("ASCEND_SIM_DEVICES", "6", 1);
        return DAEMON_NEW(.model = routes[route][0],
                          .config = format("[Limits]\nLogLines=10000\n[Device ascend]\nRoute=%s\n",
                                           routes[route][1]));
}

/* Has the keeper and the library each create, map, clear and copy. */
static int use_the_driver(shmc *c, shmc_buffer *held[static 2]) {
        static const uint64_t kinds[] = { 0, SHMC_ZERO, SHMC_ZERO | SHMC_NO_MAP };
        char byte = 1;
        int r;

        r = shmc_alloc(c, 100, SHMC_OPTIONS(alloc, .heap = "card"), &held[0]);
        for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(kinds); i++) {
                held[1] = shmc_release(held[1]);
                r = shmc_alloc(c, 100, SHMC_OPTIONS(alloc, .heap = "card", .flags = kinds[i]),
                               &held[1]);
        }
        if (r >= 0)
                r = shmc_write(held[0], 0, &byte, 1);
        return r < 0 ? r : shmc_read(held[0], 0, &byte, 1);
}

/* Tells the sentence, or nothing, each time it is asked, and then holds nothing. */
static void attempt_on_request(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        for (;;) {
                shmc_buffer *held[2] = {};
                const char *sentence;

                hear(parent);
                CREATE_HEAP(c, "card", .device = "ascend:6");
                sentence = use_the_driver(c, held) < 0 ? format("%s", shmc_last_error()) : "";
                shmc_release_many(2, held);
                ASSERT_OK(shmc_sync(c));
                ASSERT_EQ(heap_info(c, "card").n_buffers, 0);
                ASSERT_OK(shmc_heap_remove(c, "card"));
                WAIT_UNTIL(device_info(c, "ascend:6").reserved == 0);
                tell(parent, sentence);
        }
}

static const char *attempt(struct child *child) {
        tell(child, "try");
        return hear(child);
}

static void assert_names_the_call(const char *sentence, const char *call) {
        ASSERT(strstr(sentence, call) && (strstr(sentence, CODE) || is_among(call, codeless)),
               "when %s fails, the client is told \"%s\"", call, sentence);
}

TEST(each_call_fails_in_turn_while_serving, .n_loops = ARRAY_SIZE(routes)) {
        shmc *c = daemon_connect(daemon_start(new_daemon(_i)));
        unsigned long count, n_failed = 0;
        const char *calls, *call;
        struct child *child;

        ASSERT_EQ(device_info(c, "ascend:6").state, PROTO_DEVICE_READY);
        shmc_disconnect(c);
        SIMCTL("forget");
        child = child_start(attempt_on_request, NULL);
        ck_assert_str_eq(attempt(child), "");
        child_kill(child);

        for (calls = SIMCTL("calls").output; next_call(&calls, &call, &count);) {
                /* Listings ask for the free memory, and can do with the last answer. */
                if (is_among(call, freeing) || is_among(call, optional) ||
                    strcmp(call, "halMemGetInfo") == 0)
                        continue;
                for (unsigned long nth = 1; nth <= count; nth++, n_failed++) {
                        ASSERT_EQ(SIMCTL("fail", format("%s:code=" CODE ":nth=%lu", call, nth))
                                          .status,
                                  0);
                        child = child_start(attempt_on_request, NULL);
                        assert_names_the_call(attempt(child), call);
                        ck_assert_str_eq(attempt(child), "");
                        sim_assert_clean();
                        child_kill(child);
                        SIMCTL("lift");
                }
        }
        ck_assert_uint_ge(n_failed, 12);
}

TEST(each_call_fails_in_turn_while_starting, .n_loops = ARRAY_SIZE(routes)) {
        struct daemon *d = daemon_start(new_daemon(_i));
        unsigned long count, n_failed = 0;
        shmc *c = daemon_connect(d);
        const char *calls, *call;

        ASSERT_EQ(device_info(c, "ascend:6").state, PROTO_DEVICE_READY);
        shmc_disconnect(c);
        daemon_stop(d);

        for (calls = SIMCTL("calls").output; next_call(&calls, &call, &count);) {
                if (is_among(call, optional))
                        continue;
                setenv("ASCEND_SIM_FAIL", format("%s:code=" CODE, call), 1);
                c = daemon_connect(daemon_start(d));
                unsetenv("ASCEND_SIM_FAIL");
                ASSERT_ALLOC_FAILS(c, 1, -ENODEV, call, .heap = "@ascend:6", .flags = SHMC_NO_MAP);
                assert_names_the_call(shmc_last_error(), call);
                shmc_release(ALLOC(c, 1, .heap = "@host"));
                if (!is_among(call, freeing))
                        sim_assert_clean();
                shmc_disconnect(c);
                daemon_stop(d);
                SIMCTL("forget");
                n_failed++;
        }
        ck_assert_uint_ge(n_failed, 12);
}

TEST(failed_free_is_logged_and_service_goes_on) {
        struct daemon *d = daemon_start(new_daemon(0));
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, 100, .heap = "@ascend:6", .flags = SHMC_DEDICATED);

        SIMCTL("fail", format("halMemAddressFree:code=" CODE ":once:pid=%d", daemon_keeper_pid(d)));
        shmc_release(b);
        ASSERT_CONTAINS(daemon_wait_for_log(d, "halMemAddressFree"), CODE);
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
        SIMCTL("stall", format("%s:device=6:once:pid=%d", calls[_i], daemon_keeper_pid(d)));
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
