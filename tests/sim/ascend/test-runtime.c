/* SPDX-License-Identifier: MIT */
/* Models, ids, call order, contexts and fork. Codes are spelled as the vendor's numbers. */

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "tests/sim/ascend/harness.h"

static const struct {
        const char *name, *soc, *version;
        int n_groups; /* of the optional symbols */
} models[] = {
        { "gva-v1", "Ascend910B", "C18SPC001B233", 0 },
        { "gva-v2", "Ascend910B", "C19SPC109B220", 1 },
        { "gva-v3", "Ascend910_93", "C21SPC002B220", 2 },
        { "vmm-v1", "Ascend910B", "C23SPC002B212", 3 },
        { "910b", "Ascend910B", "C23SPC005B219", 4 },
        { "910c", "Ascend910_93", "C10B001", 4 },
        { "950", "Ascend950", "C10B001", 4 },
};

START_TEST(a_model_has_its_symbols_soc_and_version) {
        char path[PATH_MAX], text[512] = "", wanted[64];
        Dl_info library;
        FILE *file;

        simulate(models[_i].name);
        OK(start());
        EXPECT(models[_i].n_groups >= 1, api.halShmemOpenHandleByDevId != NULL);
        EXPECT(models[_i].n_groups >= 2, api.halMemCreate != NULL);
        EXPECT(models[_i].n_groups >= 3, api.halMemExportToShareableHandle != NULL);
        EXPECT(models[_i].n_groups >= 4, api.halMemExportToShareableHandleV2 != NULL);
        ck_assert_ptr_nonnull(strstr(api.aclrtGetSocName(), models[_i].soc));

        ck_assert(dladdr((void *)api.drvMemcpy, &library));
        snprintf(path, sizeof(path), "%.*s/../../version.info",
                 (int)(strrchr(library.dli_fname, '/') - library.dli_fname), library.dli_fname);
        file = fopen(path, "re");
        ck_assert_ptr_nonnull(file);
        ck_assert_uint_gt(fread(text, 1, sizeof(text) - 1, file), 0);
        fclose(file);
        snprintf(wanted, sizeof(wanted), "\nInnerversion=V100R001%s\n", models[_i].version);
        ck_assert_ptr_nonnull(strstr(text, wanted));
}
END_TEST

START_TEST(symbols_can_be_hidden) {
        simulate("910b");
        setenv("ASCEND_SIM_HIDE", "halMemExportToShareableHandleV2,aclFinalize", 1);
        OK(load());
        ck_assert(!api.halMemExportToShareableHandleV2 && !api.aclFinalize);
        ck_assert(api.halMemExportToShareableHandle);
}
END_TEST

START_TEST(the_three_ids_differ) {
        uint32_t n, ids[4];
        char soc[32];
        int32_t id;

        simulate("910b");
        setenv("ASCEND_RT_VISIBLE_DEVICES", "1,2", 1);
        OK(start());
        OK(api.drvGetDevNum(&n));
        EXPECT(4, n);
        OK(api.drvGetDevIDs(ids, 4));
        EXPECT(3, ids[3]);
        OK(api.aclrtGetLogicDevIdByUserDevId(1, &id));
        EXPECT(2, id);
        OK(api.drvDeviceGetPhyIdByIndex(2, &n));
        EXPECT(6, n);
        OK(api.drvDeviceGetIndexByPhyId(0, &n));
        EXPECT(1, n);
        OK(api.aclrtGetUserDevIdByLogicDevId(1, &id));
        EXPECT(0, id);

        EXPECT(107001, api.aclrtGetUserDevIdByLogicDevId(0, &id));
        EXPECT(107001, api.aclrtSetDevice(2));
        EXPECT(107001, api.aclrtSetDevice(-1));
        EXPECT(3, api.drvDeviceGetIndexByPhyId(2, &n));
        EXPECT(3, api.drvDeviceGetPhyIdByIndex(4, &n));
        EXPECT(3, api.halGetSocVersion(0, soc, 31));
        OK(api.halGetSocVersion(0, soc, 32));
        ck_assert_str_eq(soc, api.aclrtGetSocName());

        /* User 0 was opened, which is logical 1. */
        EXPECT(4, create());
        board->device = 1;
        OK(create());
}
END_TEST

static const struct {
        const char *list;
        uint32_t count;
} visibilities[] = { { "0,1,2,3", 4 }, { "1,9,2", 1 }, { "2,1", 0 }, { "1,1", 0 }, { "", 0 } };

START_TEST(visible_devices_are_parsed_as_the_runtime_does) {
        uint32_t count = 0;

        simulate("910b");
        setenv("ASCEND_RT_VISIBLE_DEVICES", visibilities[_i].list, 1);
        OK(load());
        EXPECT(visibilities[_i].count > 0 ? 0 : 207004, api.aclrtGetDeviceCount(&count));
        EXPECT(visibilities[_i].count, count);
}
END_TEST

START_TEST(the_runtime_comes_first) {
        uint64_t zeros[8] = { 0 };
        struct drv_memory_info info;

        simulate("910b");
        OK(load());
        EXPECT(4, create());
        EXPECT(4, allocate());
        EXPECT(4, api.halMemAddressReserve(&address, PAGE, 0, NULL, 1));
        EXPECT(4, api.halMemGetInfo(0, 2, &info));
        EXPECT(4, api.halDeviceOpen(0, zeros, zeros));
        EXPECT(100001, api.aclrtSetDevice(0));
        OK(start());
        EXPECT(10, api.halDeviceOpen(0, zeros, zeros));
        expect_violations("order", 7);
        EXPECT(100002, api.aclInit(NULL));
        OK(create());
}
END_TEST

static void *use_context_of_other_thread(void *context) {
        void *current;
        int32_t user;

        EXPECT(107002, api.aclrtGetDevice(&user));
        EXPECT(107002, api.aclrtGetCurrentContext(&current));
        EXPECT(107002, api.aclrtDeviceEnablePeerAccess(1, 0));
        OK(create()); /* the HAL needs none */
        OK(api.aclrtSetCurrentContext(context));
        OK(api.aclrtGetDevice(&user));
        EXPECT(0, user);
        OK(api.aclrtSetDevice(2));
        return NULL;
}

START_TEST(each_thread_has_its_own_context) {
        void *first, *current, *created;
        pthread_t thread;
        int32_t user;

        simulate("910b");
        OK(start());
        OK(api.aclrtGetCurrentContext(&first));
        OK(pthread_create(&thread, NULL, use_context_of_other_thread, first));
        OK(pthread_join(thread, NULL));
        OK(api.aclrtGetDevice(&user));
        EXPECT(0, user);

        OK(api.aclrtCreateContext(&created, 0));
        OK(api.aclrtGetCurrentContext(&current));
        ck_assert(current == created && created != first);
        OK(api.aclrtSetDevice(0));
        OK(api.aclrtGetCurrentContext(&current));
        ck_assert(current == first);

        EXPECT(100000, api.aclrtSetCurrentContext(NULL));
        EXPECT(107000, api.aclrtDestroyContext(first));
        OK(api.aclrtDestroyContext(created));
        EXPECT(107000, api.aclrtSetCurrentContext(created));
        expect_violations("", 0);
}
END_TEST

START_TEST(the_last_reset_drops_everything) {
        int32_t user;

        simulate("910b");
        OK(start() ?: api.aclrtSetDevice(0) ?: create() ?: map());
        OK(api.aclrtResetDevice(0));
        OK(copy_out());
        OK(api.aclrtResetDevice(0));
        EXPECT(-EFAULT, first_byte());
        EXPECT(107002, api.aclrtGetDevice(&user));
        expect_violations("reset", 2);

        OK(api.aclrtSetDevice(0) ?: allocate());
        OK(api.aclFinalize());
        EXPECT(-ENXIO, first_byte());
        EXPECT(100037, api.aclInit(NULL));
        expect_violations("finalize", 1);
}
END_TEST

static int set_device(void) {
        return api.aclrtSetDevice(0);
}

START_TEST(fork_must_come_before_a_device_is_opened) {
        struct peer early, late;

        simulate_manager(_i);
        OK(load() ?: api.aclInit(NULL));
        early = peer_new(NULL, set_device);
        OK(in(early, create));
        EXPECT(early.pid, in(early, own_pid));

        OK(set_device() ?: create() ?: map());
        late = peer_new(NULL, NULL);
        EXPECT(_i ? 11 : 8, in(late, copy_out));
        EXPECT(_i ? 11 : 8, in(late, release));
        EXPECT(507899, in(late, set_device));
        EXPECT(-ENXIO, in(late, first_byte));
        expect_violations("fork", 3);
        peer_kill(late);
        OK(copy_out());
}
END_TEST

START_TEST(the_runtime_copies_only_as_it_is_told) {
        char text[4] = "";

        simulate("gva-v1");
        OK(start() ?: allocate());
        OK(api.aclrtMemset(address, PAGE, 0, PAGE));
        OK(api.aclrtMemcpy(address, PAGE, "abc", 3, 1));
        EXPECT(107000, api.aclrtMemcpy(text, 4, address, 4, 1));
        OK(api.aclrtMemcpy(text, 4, address, 4, 2));
        ck_assert_mem_eq(text, "abc", 4);
}
END_TEST

void add_runtime_tests(TCase *tests) {
        tcase_add_loop_test(tests, a_model_has_its_symbols_soc_and_version, 0, ARRAY_SIZE(models));
        tcase_add_test(tests, symbols_can_be_hidden);
        tcase_add_test(tests, the_three_ids_differ);
        tcase_add_loop_test(tests, visible_devices_are_parsed_as_the_runtime_does, 0,
                            ARRAY_SIZE(visibilities));
        tcase_add_test(tests, the_runtime_comes_first);
        tcase_add_test(tests, each_thread_has_its_own_context);
        tcase_add_test(tests, the_last_reset_drops_everything);
        tcase_add_loop_test(tests, fork_must_come_before_a_device_is_opened, 0, 2);
        tcase_add_test(tests, the_runtime_copies_only_as_it_is_told);
}
