/* SPDX-License-Identifier: MIT */
/* Memory within one process. In loops, _i is 0 for the v2 memory manager and 1 for v3. */

#include <signal.h>
#include <string.h>

#include "tests/sim/ascend/harness.h"

#define PROP(...) (&(struct drv_prop){ .side = 1, __VA_ARGS__ })

static uint64_t free_memory(void) {
        struct drv_memory_info info;

        OK(api.halMemGetInfo(0, 2, &info));
        return info.free + info.huge_free;
}

static char *reserve(size_t size) {
        void *reserved;

        OK(api.halMemAddressReserve(&reserved, size, 0, NULL, 1));
        return reserved;
}

START_TEST(create_checks_its_arguments) {
        size_t size;

        simulate_manager(_i);
        OK(start());
        OK(api.halMemGetAllocationGranularity(PROP(), 1, &size));
        EXPECT(2 * MIB, size);
        OK(api.halMemGetAllocationGranularity(PROP(.page_type = 2), 0, &size));
        EXPECT(GIB, size);
        EXPECT(0xfffe, api.halMemGetAllocationGranularity(PROP(), 2, &size));
        EXPECT(_i ? 0 : 3, api.halMemGetAllocationGranularity(PROP(.device = 64), 0, &size));

        EXPECT(3, api.halMemCreate(NULL, PAGE, PROP(), 0));
        EXPECT(3, api.halMemCreate(&handle, PAGE, NULL, 0));
        EXPECT(3, api.halMemCreate(&handle, 0, PROP(), 0));
        EXPECT(3, api.halMemCreate(&handle, PAGE, PROP(), 1));
        EXPECT(3, api.halMemCreate(&handle, PAGE, PROP(.reserved = 1), 0));
        EXPECT(3, api.halMemCreate(&handle, PAGE, PROP(.page_type = 3), 0));
        EXPECT(3, api.halMemCreate(&handle, PAGE, PROP(.memory_type = 5), 0));
        EXPECT(3, api.halMemCreate(&handle, PAGE, PROP(.device = 65), 0));
        EXPECT(_i ? 3 : 8, api.halMemCreate(&handle, MIB, PROP(), 0));
        EXPECT(_i ? 3 : 0, api.halMemCreate(&handle, PAGE, PROP(.page_type = 2), 0));
        ck_assert_uint_eq(free_memory(), (_i ? 8 : 7) * GIB);
        EXPECT(3, api.halMemRelease(NULL));
}
END_TEST

START_TEST(memory_runs_out_and_comes_back) {
        simulate_manager(_i);
        setenv("ASCEND_SIM_MEMORY", "4M", 1);
        OK(start() ?: allocate() ?: create());
        EXPECT(0, free_memory());
        EXPECT(6, create());
        EXPECT(6, allocate());

        OK(map() ?: write_answer() ?: release());
        EXPECT(0, free_memory());
        EXPECT(42, first_byte());
        OK(unmap());
        EXPECT(PAGE, free_memory());
}
END_TEST

START_TEST(reserve_checks_its_arguments) {
        char *base;

        simulate_manager(_i);
        OK(start());
        EXPECT(3, api.halMemAddressReserve(NULL, PAGE, 0, NULL, 1));
        EXPECT(3, api.halMemAddressReserve(&address, 0, 0, NULL, 1));
        EXPECT(3, api.halMemAddressReserve(&address, PAGE, PAGE, NULL, 1));
        EXPECT(3, api.halMemAddressReserve(&address, PAGE, 0, NULL, 3));
        EXPECT(_i ? 0 : 0xfffe, api.halMemAddressReserve(&address, PAGE, 0, NULL, 0x100));
        EXPECT(_i ? 0 : 0xfffe, api.halMemAddressReserve(&address, PAGE, 0, NULL, 0x200));
        EXPECT(_i ? 0 : 3, api.halMemAddressReserve(&address, 129 * GIB, 0, NULL, 1));

        base = reserve(GIB + PAGE);
        address = base + GIB + PAGE;
        EXPECT(_i ? -EFAULT : -ENXIO, first_byte());
        EXPECT(3, api.halMemAddressFree(base + PAGE));
        OK(api.halMemAddressFree(base));
        EXPECT(3, api.halMemAddressFree(base));

        base = (char *)align_up((uintptr_t)base, GIB);
        EXPECT(3, api.halMemAddressReserve(&address, PAGE, 0, base + MIB, 1));
        EXPECT(_i ? 0 : 3, api.halMemAddressReserve(&address, 3 * PAGE, 0, base + 6 * PAGE, 1));
        OK(api.halMemAddressReserve(&address, 1, 0, base, 1));
        ck_assert_ptr_eq(address, base);
        EXPECT(6, api.halMemAddressReserve(&address, PAGE, 0, base, 1));
}
END_TEST

START_TEST(map_checks_its_arguments) {
        char *base;

        simulate_manager(_i);
        OK(start() ?: api.halMemCreate(&handle, 2 * PAGE, PROP(), 0));
        base = reserve(4 * PAGE);
        EXPECT(3, api.halMemMap(base, 2 * PAGE, PAGE, handle, 0));
        EXPECT(3, api.halMemMap(base, 2 * PAGE, 0, handle, 1));
        EXPECT(8, api.halMemMap(base + MIB, 2 * PAGE, 0, handle, 0));
        EXPECT(8, api.halMemMap(base, 3 * MIB, 0, handle, 0));
        EXPECT(_i ? 3 : 8, api.halMemMap(base + 3 * PAGE, 2 * PAGE, 0, handle, 0));
        EXPECT(_i ? 3 : 8, api.halMemMap(base, 3 * PAGE, 0, handle, 0));
        EXPECT(8, api.halMemMap(base, PAGE, 0, handle, 0));
        expect_violations("documented", 1);

        OK(api.halMemMap(base, 2 * PAGE, 0, handle, 0));
        EXPECT(_i ? 12 : 17, api.halMemMap(base + PAGE, 2 * PAGE, 0, handle, 0));
        OK(api.halMemMap(base + 2 * PAGE, 2 * PAGE, 0, handle, 0));
        address = base;
        OK(write_answer());
        address = base + 2 * PAGE;
        EXPECT(42, first_byte());

        OK(api.halMemSetAccess(base, 2 * PAGE, &(struct drv_access){ .type = 3, .side = 1 }, 1));
        EXPECT(0xfffe, api.halMemSetAccess(base, 2 * PAGE,
                                           &(struct drv_access){ .type = 1, .side = 1 }, 1));
        EXPECT(_i ? 13 : 17, api.halMemAddressFree(base));
        EXPECT(8, api.halMemUnmap(base + PAGE));
        EXPECT(_i ? 3 : 8, api.halMemUnmap(base + 1));
        EXPECT(_i ? 3 : 8, api.halMemUnmap(NULL));
        OK(api.halMemUnmap(base) ?: api.halMemUnmap(address));

        board->device = 1;
        OK(api.aclrtSetDevice(1) ?: create());
        EXPECT(8, api.halMemMap(base, PAGE, 0, handle, 0));
        expect_violations("documented", 1);
}
END_TEST

START_TEST(a_released_handle_aborts) {
        simulate("910b");
        OK(start() ?: create() ?: release());
        close(STDERR_FILENO);
        release();
}
END_TEST

START_TEST(copies_check_their_ranges) {
        uint64_t first, second;
        char host[8] = "";

        simulate("910b");
        OK(start() ?: create() ?: map());
        first = (uintptr_t)address;
        OK(allocate());
        second = (uintptr_t)address;

        EXPECT(3, api.drvMemcpy(0, 8, first, 8));
        EXPECT(3, api.drvMemcpy((uintptr_t)host, 7, first, 8));
        EXPECT(3, api.drvMemsetD8(first, 8, 0, 0));
        EXPECT(3, api.drvMemsetD8(first, 7, 0, 8));
        EXPECT(3, api.drvMemsetD8((uintptr_t)host, 8, 0, 8));
        EXPECT(3, api.drvMemsetD8(first + 1, PAGE, 0, PAGE));
        EXPECT(3, api.drvMemcpy((uintptr_t)host, 8, second + PAGE, 8));
        expect_violations("unmapped", 2);

        OK(api.drvMemsetD8(first, PAGE, 7, PAGE));
        OK(api.drvMemcpy(second, PAGE, first, PAGE));
        EXPECT(7, first_byte());
        OK(export_v1());
        EXPECT(0xfffe, api.drvMemcpy(second, PAGE, first, PAGE));
}
END_TEST

START_TEST(bytes_agree_with_ordinary_memory) {
        static uint8_t expected[MIB / 2], actual[MIB / 2];
        uint64_t seed = 1, base;

        simulate("910b");
        OK(start() ?: allocate());
        base = (uintptr_t)address;
        memset(expected, 0xdb, sizeof(expected));

        for (int i = 0; i < 100; i++) {
                uint64_t offset = scramble(seed++) % sizeof(expected);
                uint64_t size = 1 + scramble(seed++) % min_u64(sizeof(expected) - offset,
                                                               i % 4 < 2 ? 300 : MIB);

                if (i % 2 == 0) {
                        memset(expected + offset, i, size);
                        OK(api.drvMemsetD8(base + offset, size, i, size));
                } else {
                        for (size_t j = 0; j < size; j++)
                                expected[offset + j] = (uint8_t)(j % 251 + i);
                        OK(api.drvMemcpy(base + offset, size, (uintptr_t)(expected + offset),
                                         size));
                }
                OK(api.drvMemcpy((uintptr_t)actual, sizeof(actual), base, sizeof(actual)));
                OK(memcmp(actual, expected, sizeof(actual)));
        }
}
END_TEST

START_TEST(large_memory_is_dirty_each_time) {
        simulate("910b");
        setenv("ASCEND_SIM_MEMORY", "64G", 1);
        OK(start());

        for (int i = 0; i < 2; i++) {
                void *base = NULL;

                OK(api.halMemAlloc(&base, 64 * GIB, ALLOC_FLAGS));
                address = (char *)base + 64 * GIB - 1;
                EXPECT(0xdb, first_byte());
                OK(api.drvMemsetD8((uintptr_t)base, 64 * GIB, 0, 64 * GIB));
                EXPECT(0, first_byte());
                OK(api.halMemFree(base));
        }
}
END_TEST

START_TEST(a_device_access_faults_in_a_hole) {
        char bytes[2] = { 5, 6 };
        uint64_t base;

        simulate("950");
        OK(start() ?: create());
        base = (uintptr_t)reserve(3 * PAGE);
        OK(api.halMemMap((void *)(base + PAGE), PAGE, 0, handle, 0));

        EXPECT(-ENXIO, api.ascend_sim_access(base - 1, bytes, 1, 0));
        EXPECT(-EFAULT, api.ascend_sim_access(base + PAGE - 1, bytes, 1, 0));
        EXPECT(-EFAULT, api.ascend_sim_access(base + 2 * PAGE - 1, bytes, 2, ASCEND_SIM_WRITE));
        address = (void *)(base + 2 * PAGE - 1);
        EXPECT(5, first_byte());
        expect_violations("", 0);
}
END_TEST

START_TEST(the_cpu_and_fatal_accesses_crash) {
        char byte;

        simulate("910b");
        OK(start() ?: allocate());
        signal(SIGSEGV, SIG_DFL); /* not a sanitizer's handler */
        if (_i == 0)
                (void)*(volatile char *)address;
        else
                api.ascend_sim_access((uintptr_t)address + PAGE, &byte, 1, ASCEND_SIM_FATAL);
}
END_TEST

void add_vmm_tests(TCase *tests) {
        tcase_add_loop_test(tests, create_checks_its_arguments, 0, 2);
        tcase_add_loop_test(tests, memory_runs_out_and_comes_back, 0, 2);
        tcase_add_loop_test(tests, reserve_checks_its_arguments, 0, 2);
        tcase_add_loop_test(tests, map_checks_its_arguments, 0, 2);
        tcase_add_test_raise_signal(tests, a_released_handle_aborts, SIGABRT);
        tcase_add_test(tests, copies_check_their_ranges);
        tcase_add_test(tests, bytes_agree_with_ordinary_memory);
        tcase_add_test(tests, large_memory_is_dirty_each_time);
        tcase_add_test(tests, a_device_access_faults_in_a_hole);
        tcase_add_loop_test_raise_signal(tests, the_cpu_and_fatal_accesses_crash, SIGSEGV, 0, 2);
}
