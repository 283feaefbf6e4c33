/* SPDX-License-Identifier: MIT */
/* Rules, reports, and the state folder under hard use. */

#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/sim/ascend/harness.h"

START_TEST(calls_fail_by_environment) {
        struct peer peer;

        simulate("910b");
        peer = peer_new("ASCEND_SIM_FAIL=halMemCreate:code=6:nth=2,halMemAlloc", start);
        OK(start() ?: in(peer, create) ?: create() ?: allocate());
        EXPECT(6, in(peer, create));
        OK(in(peer, create));
        EXPECT(17, in(peer, allocate));
        EXPECT(17, in(peer, allocate));
        OK(simctl("rules"));
        ck_assert_str_eq(output,
                         "fail halMemCreate seen=3 hits=1\nfail halMemAlloc seen=2 hits=2\n");
        peer_kill(peer);
        OK(simctl("rules"));
        ck_assert_str_eq(output, "");
}
END_TEST

START_TEST(calls_fail_in_a_running_process) {
        struct peer peer;

        simulate("910b");
        peer = peer_new(NULL, start);
        OK(start() ?: create());
        OK(simctl("fail halMemRelease:once"));
        EXPECT(17, release());
        OK(release());

        OK(simctl("fail *:pid=%d:nth=2:times=2", getpid()));
        OK(create() ?: in(peer, create));
        ck_assert_ptr_null(api.aclrtGetSocName());
        EXPECT(507899, api.aclrtSetDevice(0));
        OK(create());

        OK(simctl("fail drvDeviceGetBareTgid:always"));
        EXPECT(-1, own_pid());
        OK(simctl("lift drvDeviceGetBareTgid"));
        EXPECT(getpid(), own_pid());
        OK(simctl("calls"));
        ck_assert_ptr_nonnull(strstr(output, "halMemCreate 4\nhalMemRelease 2\n"));

        EXPECT(2, simctl("fail halMemCreat"));
        EXPECT(2, simctl("fail halMemCreate:nth=0"));
        EXPECT(2, simctl("fail halMemCreate:ms=1"));
        EXPECT(2, simctl("frobnicate"));
}
END_TEST

static void *create_in_thread(void *unused) {
        return (void *)(intptr_t)create();
}

START_TEST(a_stall_holds_up_only_its_call) {
        char wanted[64];
        pthread_t thread;
        struct drv_handle *other;
        void *result;

        simulate("910b");
        OK(start() ?: api.aclrtSetDevice(1));
        OK(simctl("stall halMemCreate:device=3"));
        EXPECT(1, simctl("stalled"));
        OK(pthread_create(&thread, NULL, create_in_thread, NULL));
        OK(simctl("wait-stalled halMemCreate"));
        snprintf(wanted, sizeof(wanted), "halMemCreate pid=%d\n", getpid());
        ck_assert_str_eq(output, wanted);

        OK(api.halMemCreate(&other, PAGE, &(struct drv_prop){ .side = 1, .device = 1 }, 0));
        OK(simctl("used 3"));
        ck_assert_str_eq(output, "0\n");
        EXPECT(EBUSY, pthread_tryjoin_np(thread, NULL));
        OK(simctl("lift") ?: pthread_join(thread, &result));
        ck_assert_ptr_null(result);
        EXPECT(1, simctl("stalled"));
}
END_TEST

START_TEST(a_stall_ends_with_its_time_or_its_process) {
        struct peer peer;

        simulate("910b");
        peer = peer_new("ASCEND_SIM_STALL=halMemCreate:ms=1,halMemAlloc", start);
        OK(in(peer, create));
        peer_send(peer, allocate);
        OK(simctl("wait-stalled"));
        EXPECT(0, poll(&(struct pollfd){ .fd = peer.fd, .events = POLLIN }, 1, 0));
        peer_kill(peer);
        EXPECT(1, simctl("stalled"));
}
END_TEST

static int hold_some_of_each(void) {
        return allocate() ?: name_it() ?: create() ?: create() ?: map();
}

START_TEST(leaks_are_reported_per_process) {
        char wanted[128];
        struct peer peer;

        simulate("910b");
        peer = peer_new(NULL, start);
        OK(start() ?: simctl("leaks") ?: in(peer, hold_some_of_each));
        snprintf(wanted, sizeof(wanted),
                 "pid=%d allocations=1 handles=2 imports=0 names=1 mappings=1 reservations=1\n",
                 peer.pid);
        EXPECT(1, simctl("leaks"));
        ck_assert_str_eq(output, wanted);
        OK(simctl("leaks %d", getpid()) ?: simctl("abandoned"));

        peer_kill(peer);
        OK(simctl("leaks"));
        EXPECT(1, simctl("abandoned"));
        ck_assert_str_eq(output, wanted);

        OK(create() ?: api.aclrtResetDevice(0));
        EXPECT(1, simctl("violations finalize"));
        OK(simctl("violations finalize reset"));
}
END_TEST

START_TEST(another_process_can_be_peeked_at) {
        struct peer peer;

        simulate("910b");
        peer = peer_new(NULL, start);
        OK(in(peer, create) ?: in(peer, map));
        OK(simctl("poke %d 0x%" PRIx64 " *!", peer.pid, board->address));
        EXPECT(42, in(peer, first_byte));
        OK(simctl("peek %d %" PRIu64 " 3", peer.pid, board->address));
        ck_assert_str_eq(output, "*!\xdb");
        EXPECT(1, simctl("peek %d %" PRIu64 " 1", peer.pid, board->address + PAGE));
}
END_TEST

static size_t count_state_files(void) {
        char pattern[sizeof(state_folder) + 8];
        glob_t found;
        size_t n;

        snprintf(pattern, sizeof(pattern), "%s/*/*", state_folder);
        OK(glob(pattern, 0, NULL, &found));
        n = found.gl_pathc;
        globfree(&found);
        return n;
}

static int churn(void) {
        int r;

        do
                r = create() ?: map() ?: write_answer() ?: export_v1() ?: admit(5000000) ?: unmap() ?: release();
        while (r == 0);
        return r;
}

START_TEST(processes_may_be_killed_at_any_moment) {
        struct peer peers[24];
        size_t n_files;

        simulate_manager(_i);
        for (size_t i = 0; i < ARRAY_SIZE(peers); i++)
                peers[i] = peer_new(NULL, start);
        n_files = count_state_files();
        OK(start() ?: allocate() ?: write_answer());

        for (size_t i = 0; i < ARRAY_SIZE(peers); i++) {
                peer_send(peers[i], churn);
                for (uint64_t n = scramble(i + 1) % 40; n > 0; n--)
                        EXPECT(42, first_byte());
                usleep(scramble(i + 1) % 1500); /* not a wait: it moves the moment of death */
                EXPECT(0, poll(&(struct pollfd){ .fd = peers[i].fd, .events = POLLIN }, 1, 0));
                peer_kill(peers[i]);
        }
        OK(api.halMemFree(address) ?: simctl("leaks"));
        EXPECT(1, simctl("abandoned"));
        EXPECT(n_files, count_state_files());
}
END_TEST

static int start_as_another_user(void) {
        umask(077);
        return load() ?: setuid(60000 + board->pid++) ?: start();
}

static int offer_to_board_pid(void) {
        return create() ?: map() ?: write_answer() ?: export_v1() ?: admit(board->pid);
}

START_TEST(users_share_one_folder) {
        struct peer exporter, importer;
        size_t n_files;

        simulate("910b");
        if (geteuid() != 0) {
                puts("not checked: changing the user needs root");
                return;
        }
        OK(mkdir(state_folder, 0) ?: chmod(state_folder, 01777));
        exporter = peer_new(NULL, start_as_another_user);
        importer = peer_new(NULL, start_as_another_user);
        n_files = count_state_files();
        board->pid = importer.pid;
        OK(in(exporter, offer_to_board_pid) ?: in(importer, import_v1) ?: in(importer, map));
        EXPECT(42, in(importer, first_byte));
        peer_kill(exporter);
        OK(in(importer, write_answer) ?: in(importer, unmap) ?: in(importer, release));
        EXPECT(n_files, count_state_files());
}
END_TEST

void add_control_tests(TCase *tests) {
        tcase_add_test(tests, calls_fail_by_environment);
        tcase_add_test(tests, calls_fail_in_a_running_process);
        tcase_add_test(tests, a_stall_holds_up_only_its_call);
        tcase_add_test(tests, a_stall_ends_with_its_time_or_its_process);
        tcase_add_test(tests, leaks_are_reported_per_process);
        tcase_add_test(tests, another_process_can_be_peeked_at);
        tcase_add_loop_test(tests, processes_may_be_killed_at_any_moment, 0, 2);
        tcase_add_test(tests, users_share_one_folder);
}
