/* SPDX-License-Identifier: MIT */
/* Sharing VMM handles. In loops, _i is 0 for the v2 memory manager and 1 for v3. */

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <time.h>

#include "tests/sim/ascend/harness.h"

#define UNLISTED (_i ? 8 : 17)
#define UNKNOWN (_i ? 8 : 4)

static int offer(void) {
        return create() ?: map() ?: write_answer() ?: export_v2();
}

static int attach(void) {
        return import_v2() ?: map();
}

static int let_go(void) {
        return unmap() ?: release();
}

static int admit_board_pid(void) {
        return admit(board->pid);
}

static int set_attribute(uint32_t enable) {
        return api.halMemShareHandleSetAttribute(board->token, 0,
                                                 (struct drv_attribute){ .enable = enable });
}

static int admit_all(void) {
        return set_attribute(1);
}

static void expect_used(const char *bytes) {
        OK(simctl("used"));
        ck_assert_str_eq(output, bytes);
}

START_TEST(bytes_reach_a_listed_process) {
        struct peer peer;

        simulate((const char *[]){ "910b", "950", "vmm-v1" }[_i]);
        peer = peer_new(NULL, start);
        OK(start() ?: create() ?: map() ?: export_v1());
        EXPECT(_i == 1 ? 8 : 17, in(peer, import_v1));
        OK(admit(peer.pid) ?: in(peer, import_v1) ?: in(peer, map));
        ck_assert_uint_ne(board->address, (uintptr_t)address);
        OK(in(peer, write_answer));
        EXPECT(42, first_byte());

        OK(in(peer, let_go) ?: let_go());
        OK(simctl("leaks"));
        expect_used("0\n");
        expect_violations("", 0);
}
END_TEST

START_TEST(export_and_import_check_their_arguments) {
        struct drv_handle *imported;
        struct peer peer;
        uint32_t server;

        simulate_manager(_i);
        peer = peer_new(NULL, start);
        OK(start() ?: create());
        EXPECT(0xfffe, api.halMemExportToShareableHandleV2(handle, 0, 1, &board->blob));
        EXPECT(0xfffe, api.halMemExportToShareableHandleV2(handle, 2, 0, &board->blob));
        EXPECT(0xfffe, api.halMemExportToShareableHandle(handle, 1, 0, &board->token));
        EXPECT(3, api.halMemExportToShareableHandleV2(handle, 0, 0, NULL));
        board->blob.bytes[127] = 9;
        OK(export_v2());
        EXPECT(9, board->blob.bytes[127]);
        EXPECT(_i ? 3 : 0, board->token >> 32); /* the physical or the logical id */
        EXPECT(8, export_v2());
        EXPECT(8, export_v1());

        EXPECT(3, api.halMemTransShareableHandle(1, &board->blob, &server, &board->token));
        EXPECT(3, api.halMemImportFromShareableHandleV2(1, &board->blob, 0, &imported));
        EXPECT(2, api.halMemImportFromShareableHandleV2(0, &board->blob, 66, &imported));
        EXPECT(UNKNOWN, api.halMemImportFromShareableHandle(board->token + 1, 0, &imported));

        OK(admit(peer.pid) ?: admit(getpid()) ?: in(peer, import_v2));
        EXPECT(8, in(peer, export_v2));
        EXPECT(8, in(peer, import_v1));
        EXPECT(UNLISTED, import_v2());
        expect_violations("documented", 2);
}
END_TEST

static int map_own_where_import_was(void) {
        return api.halMemUnmap(address) ?: create() ?: api.halMemMap(address, PAGE, 0, handle, 0);
}

START_TEST(own_and_imported_handles_do_not_mix) {
        struct peer peer;

        simulate("910b");
        peer = peer_new(NULL, start);
        OK(start() ?: offer() ?: admit_all() ?: in(peer, attach));
        EXPECT(8, in(peer, map_own_where_import_was));
        expect_violations("documented", 1);
}
END_TEST

START_TEST(the_whitelist_has_rules) {
        struct peer peer;
        int zeros[2] = { 0 };

        simulate_manager(_i);
        setenv("ASCEND_SIM_WHITELIST_MAX", "2", 1);
        peer = peer_new(NULL, start);
        OK(start() ?: offer());
        EXPECT(3, api.halMemSetPidToShareableHandle(board->token, zeros, 0));
        EXPECT(3, api.halMemSetPidToShareableHandle(board->token, zeros, 65536));
        EXPECT(8, api.halMemSetPidToShareableHandle(board->token, zeros, 2));
        EXPECT(UNKNOWN, api.halMemSetPidToShareableHandle(board->token + 1, &peer.pid, 1));
        board->pid = peer.pid;
        EXPECT(_i ? 46 : 17, in(peer, admit_board_pid));
        EXPECT(46, in(peer, admit_all));

        OK(admit(peer.pid) ?: admit(peer.pid) ?: in(peer, import_v2) ?: admit(5000001));
        EXPECT(46, admit_all());
        EXPECT(8, admit(5000002));
        EXPECT(_i ? 0 : 8, admit(5000001));
        peer_kill(peer);
        EXPECT(_i ? 8 : 0, admit(5000002));
}
END_TEST

START_TEST(the_whitelist_can_be_switched_off) {
        struct peer peer;

        simulate_manager(_i);
        peer = peer_new(NULL, start);
        OK(start() ?: offer());
        EXPECT(0xfffe, set_attribute(0));
        EXPECT(8, set_attribute(2));
        OK(admit_all() ?: in(peer, import_v2));
        EXPECT(46, admit(peer.pid));

        OK(offer() ?: admit(-2));
        EXPECT(_i ? 0 : 17, in(peer, import_v2));
        expect_violations("exposure", _i);
}
END_TEST

static int64_t clock_tick(void) {
        struct timespec now;

        clock_gettime(CLOCK_BOOTTIME, &now);
        return now.tv_sec * sysconf(_SC_CLK_TCK) + now.tv_nsec * sysconf(_SC_CLK_TCK) / 1000000000;
}

START_TEST(an_entry_is_no_good_to_a_later_process) {
        struct peer exporter, late;

        simulate_manager(_i);
        exporter = peer_new(NULL, start);
        board->pid = 4000000;
        OK(in(exporter, offer) ?: in(exporter, admit_board_pid));
        for (int64_t tick = clock_tick(); clock_tick() == tick;)
                sched_yield();

        late = peer_new("ASCEND_SIM_PID=4000000", start);
        EXPECT(UNLISTED, in(late, import_v2));
        OK(in(exporter, admit_board_pid) ?: in(late, import_v2));
}
END_TEST

/* Returns in pid 1 of a new namespace, with a /proc of its own, and sets board->pid to its outer
 * pid. Where that is not allowed, board->pid stays 0. */
static int enter_container(void) {
        pid_t pid;

        if (unshare(CLONE_NEWPID | CLONE_NEWNS) < 0 ||
            mount("", "/", "", MS_REC | MS_PRIVATE, NULL) < 0)
                return 0;
        pid = fork();
        if (pid != 0) {
                __atomic_store_n(&board->pid, pid, __ATOMIC_SEQ_CST);
                _exit(waitpid(pid, NULL, 0) < 0);
        }
        while (__atomic_load_n(&board->pid, __ATOMIC_SEQ_CST) == 0)
                sched_yield();
        if (mount("proc", "/proc", "proc", 0, NULL) < 0)
                board->pid = 0;
        return 0;
}

START_TEST(pids_are_those_of_the_initial_namespace) {
        struct peer peer;

        simulate("910b");
        peer = peer_new(NULL, enter_container);
        if (board->pid <= 0) {
                puts("not checked: pid namespaces need privileges");
                return;
        }
        EXPECT(1, in(peer, getpid));
        OK(start() ?: offer() ?: admit(1) ?: in(peer, start));
        EXPECT(17, in(peer, import_v2));
        OK(admit(board->pid) ?: in(peer, import_v2));
        EXPECT(board->pid, in(peer, own_pid));
}
END_TEST

START_TEST(when_the_exporter_releases) {
        struct peer mapper, holder, newcomer;

        simulate_manager(_i);
        mapper = peer_new(NULL, start);
        holder = peer_new(NULL, start);
        newcomer = peer_new(NULL, start);
        OK(start() ?: offer() ?: admit_all() ?: in(mapper, attach) ?: in(holder, import_v2));
        OK(let_go());
        expect_violations("free-under-importer", 1);

        EXPECT(42, in(mapper, first_byte));
        EXPECT(_i ? 8 : 0, in(newcomer, attach));
        peer_kill(newcomer);
        OK(in(mapper, let_go));
        expect_used(_i ? "0\n" : "2097152\n");
        EXPECT(_i ? 8 : 0, in(holder, map));
        peer_kill(holder);
        expect_used("0\n");
        EXPECT(UNKNOWN, in(mapper, import_v2));
}
END_TEST

START_TEST(when_the_exporter_dies) {
        struct peer exporter;

        simulate_manager(_i);
        exporter = peer_new(NULL, start);
        OK(start() ?: in(exporter, offer) ?: in(exporter, admit_all) ?: attach());
        peer_kill(exporter);
        EXPECT(_i ? -EFAULT : 42, first_byte());
        EXPECT(_i ? 8 : 0, copy_out());
        expect_violations("stale", _i);
        OK(let_go());
        expect_used("0\n");
}
END_TEST

static int reach_from_0_to_1(void) {
        return api.aclrtDeviceEnablePeerAccess(1, 0) ?: api.aclrtSetDevice(1);
}

static int reach_from_1_to_0(void) {
        return api.aclrtDeviceEnablePeerAccess(0, 0);
}

START_TEST(another_device_needs_peer_access) {
        struct peer peer;

        simulate_manager(_i);
        peer = peer_new(NULL, start);
        OK(start() ?: offer() ?: admit(peer.pid));
        EXPECT(100000, api.aclrtDeviceEnablePeerAccess(0, 0));
        EXPECT(200006, api.aclrtDeviceEnablePeerAccess(1, 1));
        EXPECT(107001, api.aclrtDeviceEnablePeerAccess(4, 0));

        board->device = 1;
        EXPECT(4, in(peer, import_v2));
        expect_violations("order", 1);
        OK(in(peer, reach_from_0_to_1));
        EXPECT(8, in(peer, import_v2));
        expect_violations("documented", 1);
        OK(in(peer, reach_from_1_to_0) ?: in(peer, attach));
        EXPECT(42, in(peer, first_byte));
}
END_TEST

START_TEST(v2_tokens_follow_the_importers_numbering) {
        struct peer container;

        simulate_manager(_i);
        container = peer_new("ASCEND_SIM_DEVICES=6,1", start);
        board->device = 2;
        OK(start() ?: offer() ?: admit(container.pid));

        board->device = 0;
        if (_i == 0) {
                EXPECT(4, in(container, import_v2));
                memset(board->blob.bytes + 8, 0, 4);
        }
        OK(in(container, attach));
        EXPECT(42, in(container, first_byte));
}
END_TEST

START_TEST(fabric_handles_cross_servers_on_910c) {
        struct peer far, near;
        uint32_t server;

        simulate(_i ? "910c" : "910b");
        far = peer_new("ASCEND_SIM_SERVER=7", start);
        setenv("ASCEND_SIM_SERVER", "5", 1);
        near = peer_new(NULL, start);
        OK(start() ?: offer() ?: admit(far.pid));
        EXPECT(4, in(far, import_v1));
        EXPECT(8, in(far, import_v2));
        expect_violations("documented", 1);

        board->type = 1;
        OK(let_go() ?: offer());
        OK(api.halMemTransShareableHandle(1, &board->blob, &server, &board->token));
        EXPECT(5, server);
        EXPECT(17, in(near, import_v2));
        EXPECT(_i ? 0 : 0xfffe, in(far, attach));
        if (_i == 0)
                return;

        EXPECT(42, in(far, first_byte));
        OK(let_go());
        expect_violations("free-under-importer", 1);
        EXPECT(-EFAULT, in(far, first_byte));
}
END_TEST

void add_sharing_tests(TCase *tests) {
        tcase_add_loop_test(tests, bytes_reach_a_listed_process, 0, 3);
        tcase_add_loop_test(tests, export_and_import_check_their_arguments, 0, 2);
        tcase_add_test(tests, own_and_imported_handles_do_not_mix);
        tcase_add_loop_test(tests, the_whitelist_has_rules, 0, 2);
        tcase_add_loop_test(tests, the_whitelist_can_be_switched_off, 0, 2);
        tcase_add_loop_test(tests, an_entry_is_no_good_to_a_later_process, 0, 2);
        tcase_add_test(tests, pids_are_those_of_the_initial_namespace);
        tcase_add_loop_test(tests, when_the_exporter_releases, 0, 2);
        tcase_add_loop_test(tests, when_the_exporter_dies, 0, 2);
        tcase_add_loop_test(tests, another_device_needs_peer_access, 0, 2);
        tcase_add_loop_test(tests, v2_tokens_follow_the_importers_numbering, 0, 2);
        tcase_add_loop_test(tests, fabric_handles_cross_servers_on_910c, 0, 2);
}
