/* SPDX-License-Identifier: MIT */

/* The library's half: mappings, device numbers, other servers, and manners as a guest. */

#include <dlfcn.h>
#include <pthread.h>

#include "hal/ascend/driver.h"
#include "tests/hal/rig.h"

#define GUARD_SIZE (2 * MIB)

static struct agent *keeper, *client;

static const struct model *start(int model_number, const char *client_setting) {
        const struct model *model = use_model(model_number);

        keeper = keeper_new();
        client = agent_new(client_setting);
        admit(keeper, client);
        return model;
}

static void finish(void) {
        client_end(client);
        keeper_end(keeper);
}

TEST(both_halves_see_the_same_bytes, .n_loops = N_SIM_MODELS) {
        static const char zeros[sizeof(client->text)];

        start(_i, NULL);
        MUST(client, step_map);
        memset(client->text, 'x', sizeof(client->text));
        MUST(client, step_read);
        ck_assert_mem_eq(client->text, zeros, sizeof(zeros));

        assert_connected(keeper, client);
        MUST(client, step_clear);
        MUST(keeper, step_keeper_read);
        ck_assert_str_eq(keeper->text, "po");

        assert_connected(keeper, client);
        MUST(keeper, step_keeper_clear);
        MUST(client, step_read);
        ck_assert_str_eq(client->text, "po");
        finish();
}

TEST(a_segment_is_imported_once, .n_loops = N_SIM_MODELS) {
        start(_i, NULL);
        MUST(client, step_map);
        admit(keeper, client);
        MUST(client, step_map);
        assert_connected(keeper, client);
        ASSERT_CONTAINS(SIMCTL("leaks").output, "imports=1 ");

        MUST(client, step_release);
        assert_connected(keeper, client);
        MUST(client, step_release);
        MUST(client, step_map);
        assert_connected(keeper, client);
        finish();
}

static void *map_repeatedly(void *data) {
        struct agent own = *(struct agent *)data;

        for (unsigned i = 0; i < 25; i++) {
                if (step_map(&own) < 0 || step_read(&own) < 0)
                        return strdup(own.error.text);
                step_release(&own);
        }
        return NULL;
}

static int step_race(struct agent *agent) {
        pthread_t threads[4];
        void *failure;

        for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
                ck_assert_int_eq(pthread_create(&threads[i], NULL, map_repeatedly, agent), 0);
        for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
                pthread_join(threads[i], &failure);
                ck_assert_msg(!failure, "%s", (char *)failure);
        }
        return 0;
}

TEST(threads_race_for_one_import, .n_loops = N_SIM_MODELS, .tags = "threads") {
        start(_i, NULL);
        MUST(client, step_race);
        finish();
}

/* What a kernel would get at @offset from the start of the first mapping. */
static int touch(struct agent *agent, int64_t offset) {
        int (*access)(uint64_t address, void *data, size_t size, unsigned flags) =
                dlsym(dlopen("libascend_hal.so", RTLD_NOW), "ascend_sim_access");
        char byte;

        return access((uintptr_t)agent->mappings[0].address + (uint64_t)offset, &byte, 1, 0);
}

static int step_probe_addresses(struct agent *agent) {
        ck_assert_int_eq(touch(agent, -(int64_t)GUARD_SIZE), -EFAULT);
        ck_assert_int_eq(touch(agent, -1), -EFAULT);
        ck_assert_int_eq(touch(agent, 0), 0);
        ck_assert_int_eq(touch(agent, SEGMENT_SIZE - 1), 0);
        ck_assert_int_eq(touch(agent, SEGMENT_SIZE), -EFAULT);
        ck_assert_int_eq(touch(agent, SEGMENT_SIZE + GUARD_SIZE - 1), -EFAULT);

        step_unmap(agent);
        ck_assert_int_eq(touch(agent, 0), -EFAULT);
        ASSERT_CONTAINS(SIMCTL("leaks").output, "imports=0 names=0 mappings=0 reservations=1");

        step_release(agent);
        ck_assert_int_eq(touch(agent, 0), -ENXIO);
        return 0;
}

TEST(guards_and_unmapped_addresses_fault, .n_loops = N_SIM_MODELS) {
        const struct model *model = start(_i, NULL);

        client->request.guard_size = GUARD_SIZE;
        if (model->legacy) {
                MUST_FAIL(client, step_map, -EOPNOTSUPP, "without guards");
                client->request.guard_size = 0;
                MUST(client, step_map);
                MUST(client, step_unmap);
                MUST(keeper, step_destroy);
        } else {
                MUST(client, step_map);
                MUST(client, step_probe_addresses);
        }
        finish();
}

static int step_remap(struct agent *agent) {
        return hal_ascend_user.remap(&agent->request, &agent->mappings[0], &agent->error);
}

TEST(another_segment_takes_the_same_addresses, .n_loops = N_SIM_MODELS) {
        const struct model *model = start(_i, NULL);
        struct agent *successor = keeper_new();
        void *address;

        MUST(client, step_map);
        address = client->mappings[0].address;
        admit(successor, client);
        if (model->legacy) {
                MUST_FAIL(client, step_remap, -EOPNOTSUPP, "addresses cannot be reused");
        } else {
                MUST(client, step_remap);
                assert_connected(successor, client);
                ASSERT_CONTAINS(SIMCTL("leaks").output, "imports=1 ");

                MUST(client, step_unmap);
                admit(keeper, client);
                MUST(client, step_remap);
        }
        ck_assert_ptr_eq(client->mappings[0].address, address);
        assert_connected(keeper, client);
        MUST(successor, step_destroy);
        agent_end(successor);
        finish();
}

TEST(a_refused_remap_keeps_the_old_memory) {
        struct agent *successor;

        sim_use("910b");
        keeper = keeper_new();
        client = client_new(keeper, NULL);
        successor = keeper_new();
        successor->peer = keeper->pid;
        MUST(successor, step_share);
        hand_over(successor, client);
        MUST_FAIL(client, step_remap, -EACCES, "whitelist");
        assert_connected(keeper, client);
        MUST(successor, step_destroy);
        agent_end(successor);
        finish();
}

/* An import that stayed would keep memory that the daemon has taken off its accounts. */
TEST(a_failed_remap_holds_only_addresses) {
        sim_use("950");
        keeper = keeper_new();
        client = client_new(keeper, NULL);
        MUST(client, step_unmap);
        add_rule("fail", "halMemMap:code=46:once");
        MUST_FAIL(client, step_remap, -EIO, "halMemMap failed with code 46");
        ASSERT_CONTAINS(SIMCTL("leaks").output, "imports=0 names=0 mappings=0 reservations=1");

        MUST(client, step_remap);
        assert_connected(keeper, client);
        finish();
}

TEST(a_destroyed_segment_is_stale, .n_loops = N_SIM_MODELS) {
        start(_i, NULL);
        MUST(keeper, step_destroy);
        MUST_FAIL(client, step_map, -ESTALE, "the segment is gone");
        finish();
}

TEST(requests_are_checked_against_the_handle) {
        start(0, NULL);
        client->request.size = 2 * SEGMENT_SIZE;
        MUST_FAIL(client, step_map, -EINVAL, "is for 4194304 bytes");
        admit(keeper, client);
        client->request.remote = true;
        MUST_FAIL(client, step_map, -EINVAL, "not made for other servers");
        admit(keeper, client);
        client->request.guard_size = UINT64_C(1) << 63;
        MUST_FAIL(client, step_map, -EINVAL, "guards of");
        finish();
}

/* The keeper's logical id for HOME is 2, which here is another device. */
TEST(a_container_numbers_devices_its_own_way, .n_loops = N_SIM_MODELS) {
        start(_i, "ASCEND_SIM_DEVICES=6,3,1");
        MUST(client, step_map);
        assert_connected(keeper, client);
        client->number = 2;
        ck_assert_int_eq(agent_take(client, step_resolve), THIRD);
        client->number = 3;
        MUST_FAIL(client, step_resolve, -ENODEV, "no Ascend device 3");

        client->request.target = OTHER;
        MUST_FAIL(client, step_map, -ENODEV, "/dev/davinci0");
        finish();
}

TEST(visible_devices_are_respected, .n_loops = N_SIM_MODELS + 1) {
        if (_i >= N_SIM_MODELS)
                setenv("ASCEND_SIM_HIDE",
                       "aclrtGetLogicDevIdByUserDevId,aclrtGetUserDevIdByLogicDevId", 1);
        start(_i % N_SIM_MODELS, "ASCEND_RT_VISIBLE_DEVICES=1,2");
        MUST(client, step_map);
        assert_connected(keeper, client);
        client->number = 0;
        ck_assert_int_eq(agent_take(client, step_resolve), OTHER);
        client->number = 1;
        ck_assert_int_eq(agent_take(client, step_resolve), HOME);
        client->number = 2;
        MUST_FAIL(client, step_resolve, -ENODEV, "ASCEND_RT_VISIBLE_DEVICES is 1,2");
        client->number = UINT32_MAX;
        MUST_FAIL(client, step_resolve, -ENODEV, "no Ascend device 4294967295");

        client->request.target = THIRD;
        MUST_FAIL(client, step_map, -ENODEV, "ASCEND_RT_VISIBLE_DEVICES (1,2) must include 3");
        finish();
}

TEST(another_device_gets_peer_access, .n_loops = N_SIM_MODELS) {
        const struct model *model = start(_i, "ASCEND_SIM_DEVICES=1,6,3,0");

        client->request.target = OTHER;
        MUST(client, step_map);
        assert_connected(keeper, client);

        client->request.target = HOME;
        if (model->legacy) {
                MUST_FAIL(client, step_map, -EOPNOTSUPP, "cannot map it on ascend:6 as well");
                MUST(client, step_release);
        }
        if (strcmp(model->name, "gva-v1") == 0) {
                MUST_FAIL(client, step_map, -EOPNOTSUPP, "lacks halShmemOpenHandleByDevId");
        } else {
                MUST(client, step_map);
                assert_connected(keeper, client);
        }
        finish();
}

TEST(a_fabric_handle_crosses_servers) {
        struct agent *local;

        sim_use("910c");
        setenv("ASCEND_SIM_SERVER", "5", 1);
        keeper = agent_new(NULL);
        keeper->fabric = true;
        MUST(keeper, step_open);
        ck_assert_uint_eq(keeper->info.server, 5);
        MUST(keeper, step_create);
        local = client_new(keeper, "ASCEND_SIM_DEVICES=6");
        assert_connected(keeper, local);

        keeper->peer = FABRIC_PEER;
        MUST(keeper, step_share);
        client = agent_new("ASCEND_SIM_SERVER=7");
        hand_over(keeper, client);
        client->request.remote = true;
        client->request.home = 99;
        client->request.target = OTHER;
        MUST(client, step_map);
        MUST(client, step_map);
        assert_connected(keeper, client);
        client_end(local);
        finish();
}

TEST(only_atlas_a3_makes_fabric_segments, .n_loops = 2) {
        sim_use(_i ? "950" : "gva-v3");
        keeper = keeper_new();
        keeper->fabric = true;
        MUST_FAIL(keeper, step_create, -EOPNOTSUPP, "Atlas A3");
        keeper_end(keeper);
}

/* As torch_npu would, behind the library's back. */
static void *application_sets_device(struct agent *agent, int32_t device) {
        void *context = NULL;

        ck_assert_int_eq(ascend_load(NULL, &agent->error), 0);
        ck_assert_int_eq(ascend_api()->aclInit(NULL), 0);
        ck_assert_int_eq(ascend_api()->aclrtSetDevice(device), 0);
        ck_assert_int_eq(ascend_api()->aclrtGetCurrentContext(&context), 0);
        return context;
}

static int step_map_beside_an_application(struct agent *agent) {
        void *before = application_sets_device(agent, 3), *after = NULL;

        agent->request.target = OTHER;
        add_rule("fail", "aclrtDeviceEnablePeerAccess:once");
        for (int expected = -EIO; expected <= 0; expected += EIO) {
                ck_assert_int_eq(step_map(agent), expected);
                ck_assert_int_eq(ascend_api()->aclrtGetCurrentContext(&after), 0);
                ck_assert_ptr_eq(after, before);
        }
        return step_release(agent);
}

TEST(the_applications_context_is_kept, .n_loops = N_SIM_MODELS) {
        start(_i, NULL);
        MUST(client, step_map_beside_an_application);
        finish();
}

static int step_map_without_a_context(struct agent *agent) {
        void *context;

        ck_assert_int_eq(step_map(agent), 0);
        ck_assert_int_eq(ascend_api()->aclrtGetCurrentContext(&context),
                         ASCEND_ACL_ERROR_RT_CONTEXT_NULL);
        return 0;
}

TEST(a_thread_without_a_context_gets_none, .n_loops = N_SIM_MODELS) {
        start(_i, NULL);
        MUST(client, step_map_without_a_context);
        assert_connected(keeper, client);
        finish();
}

static int step_map_in_a_child(struct agent *agent) {
        pid_t child = fork();

        if (child == 0) {
                step_map(agent);
                _exit(EXIT_SUCCESS);
        }
        ASSERT_EQ(wait_for_exit(child), 0);
        return agent->error.code;
}

TEST(a_forked_child_is_told_why_not, .n_loops = N_SIM_MODELS) {
        start(_i, NULL);
        MUST(client, step_map);
        MUST_FAIL(client, step_map_in_a_child, -ENODEV, "does not work in a forked child");
        assert_connected(keeper, client);
        finish();
}

static int step_be_an_application(struct agent *agent) {
        application_sets_device(agent, 2);
        return 0;
}

/* The library cannot know this for sure before it has called the driver. */
TEST(a_child_of_the_applications_runtime_gets_a_hint) {
        start(0, NULL);
        MUST(client, step_be_an_application);
        ck_assert_int_lt(agent_take(client, step_map_in_a_child), 0);
        ASSERT_CONTAINS(client->error.text, "this process is a forked child");
        SIMCTL("forget");
        finish();
}
