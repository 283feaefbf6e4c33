/* SPDX-License-Identifier: MIT */
/* halMemAlloc and sharing by name. */

#include <string.h>

#include "tests/sim/ascend/harness.h"

static const char *const models[] = { "gva-v1", "gva-v2", "gva-v3", "vmm-v1", "910b" };

static int offer_name(void) {
        return allocate() ?: write_answer() ?: name_it();
}

static int destroy_name(void) {
        return api.halShmemDestroyHandle(board->name);
}

static int admit_parent(void) {
        return admit_to_name(getppid());
}

START_TEST(a_name_reaches_a_listed_process) {
        struct peer peer;

        simulate(models[_i]);
        peer = peer_new(NULL, start);
        OK(start() ?: offer_name());
        EXPECT(64, strlen(board->name));
        EXPECT(8, in(peer, open_name));
        OK(admit_to_name(peer.pid) ?: in(peer, open_name));
        ck_assert_uint_ne(board->address, (uintptr_t)address);
        EXPECT(42, in(peer, first_byte));
        EXPECT(8, in(peer, open_name));
        expect_violations("documented", 1);

        OK(in(peer, close_name) ?: destroy_name() ?: api.halMemFree(address));
        OK(simctl("leaks"));
        expect_violations("", 0);
}
END_TEST

START_TEST(name_limits_depend_on_the_model) {
        simulate(models[_i]);
        OK(start() ?: offer_name());
        for (int i = 0; i < 31; i++)
                OK(admit_to_name(5000000 + i));
        EXPECT(_i == 4 ? 0 : 8, admit_to_name(6000000));
        EXPECT(_i >= 2 ? 0 : 8, name_it());
}
END_TEST

START_TEST(names_check_their_arguments) {
        int pids[32] = { 0 };
        uint64_t base, opened;
        struct peer peer;
        char name[66];

        simulate("gva-v3");
        peer = peer_new(NULL, start);
        OK(start() ?: allocate());
        base = (uintptr_t)address;
        EXPECT(3, api.halMemAlloc(&address, PAGE, ALLOC_FLAGS));
        EXPECT(3, api.halMemAlloc(&(void *){ NULL }, 0, ALLOC_FLAGS));
        EXPECT(3, api.halMemFree((char *)address + 1));
        EXPECT(3, api.halShmemCreateHandle(base, PAGE, name, 64));
        EXPECT(3, api.halShmemCreateHandle(base, 0, name, 65));
        EXPECT(8, api.halShmemCreateHandle(base + MIB, MIB, name, 65));
        EXPECT(8, api.halShmemCreateHandle(base, 2 * PAGE, name, 65));
        OK(api.halShmemCreateHandle(base, MIB, name, 65));
        expect_violations("exposure", 1);

        OK(name_it());
        EXPECT(3, api.halShmemSetPidHandle(board->name, pids, 0));
        EXPECT(3, api.halShmemSetPidHandle(board->name, pids, 32));
        EXPECT(8, api.halShmemSetPidHandle(board->name, pids, 31));
        EXPECT(8, admit_to_name(getpid()));
        EXPECT(8, open_name());
        EXPECT(8, in(peer, admit_parent));
        EXPECT(17, in(peer, destroy_name));
        EXPECT(8, close_name());
        OK(admit_to_name(peer.pid) ?: in(peer, open_name));
        EXPECT(8, in(peer, name_it));

        EXPECT(3, api.halShmemOpenHandle("nonsense", &opened));
        EXPECT(8, api.halShmemDestroyHandle("nonsense"));
        EXPECT(3, api.halShmemDestroyHandle(""));
        memset(name, '0', 65);
        name[65] = 0;
        EXPECT(3, api.halShmemDestroyHandle(name));

        address = NULL;
        OK(api.halMemAlloc(&address, PAGE, ALLOC_FLAGS | 1 << 29));
        EXPECT(8, name_it());
}
END_TEST

START_TEST(importers_keep_nothing_alive) {
        struct peer exporter;

        simulate("gva-v2");
        exporter = peer_new(NULL, start);
        OK(start() ?: in(exporter, offer_name) ?: in(exporter, admit_parent) ?: open_name());
        if (_i == 0) {
                peer_kill(exporter);
        } else {
                OK(in(exporter, destroy_name));
                expect_violations("free-under-importer", 1);
                EXPECT(4, in(exporter, destroy_name));
                EXPECT(4, in(exporter, admit_parent));
        }
        EXPECT(-EFAULT, first_byte());
        EXPECT(8, copy_out());
        expect_violations("stale", 1);
        OK(close_name());
        EXPECT(8, open_name());
}
END_TEST

START_TEST(a_name_must_go_before_its_memory) {
        simulate("gva-v1");
        OK(start() ?: offer_name() ?: api.halMemFree(address));
        expect_violations("order", 1);
        EXPECT(8, destroy_name());
}
END_TEST

START_TEST(the_plain_open_uses_the_device_opened_last) {
        struct peer exporter;

        simulate("gva-v1");
        exporter = peer_new(NULL, start);
        OK(start() ?: in(exporter, offer_name) ?: in(exporter, admit_parent));
        OK(api.aclrtSetDevice(1) ?: api.aclrtSetDevice(0));
        EXPECT(8, open_name());
        OK(api.aclrtSetDevice(1) ?: api.aclrtDeviceEnablePeerAccess(0, 0) ?: open_name());
}
END_TEST

void add_name_tests(TCase *tests) {
        tcase_add_loop_test(tests, a_name_reaches_a_listed_process, 0, ARRAY_SIZE(models));
        tcase_add_loop_test(tests, name_limits_depend_on_the_model, 0, ARRAY_SIZE(models));
        tcase_add_test(tests, names_check_their_arguments);
        tcase_add_loop_test(tests, importers_keep_nothing_alive, 0, 2);
        tcase_add_test(tests, a_name_must_go_before_its_memory);
        tcase_add_test(tests, the_plain_open_uses_the_device_opened_last);
}
