/* SPDX-License-Identifier: MIT */

/* The keeper's half: routes, whitelists, lifetimes, and drivers that stall. */

#include <pthread.h>

#include "tests/hal/rig.h"

#define N_WORKERS 40 /* more than a short whitelist holds */

static const char *const routes[] = { "vmm-v2", "vmm-v1", "legacy" };

TEST(the_best_route_is_chosen, .n_loops = N_SIM_MODELS) {
        const struct model *model = use_model(_i);
        struct agent *keeper = keeper_new();
        uint64_t features = HAL_ADMITS_PROCESSES | HAL_MAPPINGS_PIN;

        if (!model->legacy)
                features |= HAL_GUARDS_FAULT | HAL_KEEPS_ADDRESSES;
        if (strcmp(model->name, "910c") == 0)
                features |= HAL_FABRIC;
        if (strcmp(model->name, "950") != 0)
                features |= HAL_PADS_TAILS;

        ck_assert_str_eq(keeper->info.route, model->route);
        ck_assert_str_eq(keeper->info.model, model->soc);
        ck_assert_str_eq(keeper->info.node,
                         strcmp(model->name, "950") == 0 ? "/dev/davinci2" : "/dev/davinci6");
        ASSERT_CONTAINS(keeper->info.driver, model->generation);
        ck_assert_uint_eq(keeper->info.features, features);
        ck_assert_uint_eq(keeper->info.granularity, 2 * MIB);
        ck_assert_uint_eq(keeper->info.total, 8 * GIB);
        ck_assert_int_eq(agent_take(keeper, step_get_free), (8 * GIB - SEGMENT_SIZE) / MIB);
        keeper_end(keeper);
}

TEST(a_route_can_be_forced, .n_loops = N_SIM_MODELS) {
        const struct model *model = use_model(_i);
        bool available = false;

        for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
                struct agent *keeper = agent_new(NULL), *client;

                available |= strcmp(routes[i], model->route) == 0;
                keeper->route = routes[i];
                if (available) {
                        MUST(keeper, step_open);
                        ck_assert_str_eq(keeper->info.route, routes[i]);
                        MUST(keeper, step_create);
                        client = client_new(keeper, "ASCEND_SIM_DEVICES=6");
                        assert_connected(keeper, client);
                        client_end(client);
                } else {
                        MUST_FAIL(keeper, step_open, -EOPNOTSUPP, " lacks halMem");
                        ASSERT_CONTAINS(keeper->error.text, "Route=");
                }
                keeper_end(keeper);
        }
}

TEST(a_route_must_pass_its_trial) {
        struct agent *keeper;

        sim_use("910b");
        add_rule("fail", "halMemExportToShareableHandleV2:code=65534");
        keeper = keeper_new();
        ck_assert_str_eq(keeper->info.route, "vmm-v1");
        keeper_end(keeper);

        add_rule("fail", "halMemExportToShareableHandle:code=3");
        keeper = keeper_new();
        ck_assert_str_eq(keeper->info.route, "legacy");
        keeper_end(keeper);

        add_rule("fail", "halShmemCreateHandle");
        keeper = agent_new(NULL);
        MUST_FAIL(keeper, step_open, -EIO, "legacy: halShmemCreateHandle failed with code 17");
        ASSERT_CONTAINS(keeper->error.text,
                        "vmm-v2: halMemExportToShareableHandleV2 failed with code");
        ASSERT_CONTAINS(keeper->error.text,
                        "vmm-v1: halMemExportToShareableHandle failed with code 3");
        keeper_end(keeper);
}

TEST(a_full_device_does_not_demote_the_route) {
        struct agent *keeper;

        sim_use("910b");
        keeper = agent_new(NULL);
        add_rule("fail", "halMemCreate:code=6:once");
        MUST_FAIL(keeper, step_open, -ENOMEM, "DRV_ERROR_OUT_OF_MEMORY");
        keeper_end(keeper);
}

TEST(a_full_device_answers_enomem, .n_loops = N_SIM_MODELS) {
        struct agent *keeper;

        use_model(_i);
        setenv("ASCEND_SIM_MEMORY", "6M", 1);
        keeper = keeper_new();
        MUST_FAIL(keeper, step_create, -ENOMEM, "cannot allocate 4 MiB on ascend:6");
        keeper_end(keeper);
}

TEST(only_the_admitted_get_in, .n_loops = N_SIM_MODELS) {
        struct agent *keeper, *client, *stranger;
        int r;

        use_model(_i);
        keeper = keeper_new();
        client = client_new(keeper, NULL);
        stranger = agent_new(NULL);
        stranger->request = client->request;
        r = agent_take(stranger, step_map);
        ck_assert(r == -EACCES || r == -ESTALE);
        ASSERT_CONTAINS(stranger->error.text, "this process");

        for (keeper->peer = 0; keeper->peer >= -2; keeper->peer--)
                MUST_FAIL(keeper, step_share, -EACCES, "NoWhitelist=yes");
        keeper->peer = FABRIC_PEER;
        MUST_FAIL(keeper, step_share, -EOPNOTSUPP, "Fabric=yes");

        client_end(stranger);
        client_end(client);
        keeper_end(keeper);
}

TEST(a_keeper_in_a_pid_namespace_needs_permission, .n_loops = N_SIM_MODELS) {
        const struct model *model = use_model(_i);
        struct agent *keeper = agent_new("ASCEND_SIM_PID=4000001"), *client;

        keeper->no_whitelist = "no";
        MUST_FAIL(keeper, step_open, -EACCES, "NoWhitelist=yes");

        keeper->no_whitelist = "yes";
        if (strcmp(model->route, "vmm-v2") != 0) {
                MUST_FAIL(keeper, step_open, -EOPNOTSUPP, "SetAttribute");
                keeper_end(keeper);
                return;
        }
        keeper->route = routes[_i % 2];
        MUST(keeper, step_open);
        ck_assert(!(keeper->info.features & HAL_ADMITS_PROCESSES));
        MUST(keeper, step_create);
        keeper->peer = 0;
        MUST(keeper, step_share);

        client = agent_new(NULL);
        hand_over(keeper, client);
        MUST(client, step_map);
        assert_connected(keeper, client);
        client_end(client);
        keeper_end(keeper);
}

TEST(repeats_take_no_entries, .n_loops = N_SIM_MODELS) {
        struct agent *keeper, *client;

        use_model(_i);
        setenv("ASCEND_SIM_WHITELIST_MAX", "3", 1);
        keeper = keeper_new();
        client = client_new(keeper, NULL);
        for (unsigned i = 0; i < N_WORKERS; i++) {
                MUST(keeper, step_share);
                ck_assert_mem_eq(keeper->handle.bytes, client->handle.bytes, HAL_HANDLE_MAX);
        }
        client_end(client_new(keeper, NULL));
        client_end(client);
        keeper_end(keeper);
}

/* gva-v1 allows one name for an allocation, which works again once its processes are gone. */
TEST(workers_come_and_go_past_the_whitelist, .n_loops = 2) {
        struct agent *keeper;

        sim_use(_i ? "gva-v3" : "gva-v1");
        keeper = keeper_new();
        for (unsigned i = 0; i < N_WORKERS; i++)
                client_end(client_new(keeper, NULL));
        ASSERT_CONTAINS(SIMCTL("leaks").output, " names=1 ");
        keeper_end(keeper);
}

static void use_up_entries(struct agent *keeper, unsigned n) {
        for (unsigned i = 0; i < n; i++) {
                keeper->peer = (pid_t)(5000000 + i); /* above any real pid */
                MUST(keeper, step_share);
        }
}

TEST(a_full_whitelist_is_got_round_or_explained, .n_loops = 4) {
        static const struct {
                const char *model, *setting, *value;
                const char *refusal;
        } cases[] = {
                { "gva-v3", "ASCEND_SIM_WHITELIST_MAX", "31", NULL },
                { "910b", "ASCEND_SIM_NAMES_MAX", "1", NULL },
                { "gva-v2", "ASCEND_SIM_NAMES_MAX", "1", "further name, halShmemCreateHandle" },
                { "vmm-v1", "ASCEND_SIM_WHITELIST_MAX", "31", "halMemSetPidToShareableHandle" },
        };
        struct agent *keeper, *first, *late;

        sim_use(cases[_i].model);
        setenv(cases[_i].setting, cases[_i].value, 1);
        keeper = agent_new(NULL);
        keeper->route = strcmp(cases[_i].model, "910b") == 0 ? "legacy" : "auto";
        MUST(keeper, step_open);
        MUST(keeper, step_create);
        first = client_new(keeper, NULL);
        use_up_entries(keeper, 30);

        if (cases[_i].refusal) {
                keeper->peer = getpid();
                MUST_FAIL(keeper, step_share, -E2BIG, "whitelist is full after 31 processes");
                ASSERT_CONTAINS(keeper->error.text, cases[_i].refusal);
        } else {
                late = client_new(keeper, NULL);
                assert_connected(keeper, late);
                client_end(late);
        }

        assert_connected(keeper, first);
        MUST(first, step_release);
        admit(keeper, first);
        MUST(first, step_map);
        client_end(first);
        keeper_end(keeper);
}

TEST(memory_in_use_outlives_its_segment, .n_loops = N_SIM_MODELS) {
        struct agent *keeper, *client;

        use_model(_i);
        setenv("ASCEND_SIM_MEMORY", "6M", 1);
        keeper = keeper_new();
        client = client_new(keeper, NULL);
        assert_connected(keeper, client);

        keeper->in_use = true;
        MUST(keeper, step_destroy);
        MUST(client, step_read);
        ck_assert_str_eq(client->text, keeper->text);
        MUST_FAIL(keeper, step_create, -ENOMEM, "DRV_ERROR_OUT_OF_MEMORY");

        client_end(client);
        MUST(keeper, step_create);
        ASSERT_EQ(SIMCTL("violations", "free-under-importer").status, 0);
        SIMCTL("forget");
        keeper_end(keeper);
}

/* Starts @function, and returns once @rule has stalled it. */
static pthread_t stall(const char *rule, void *(*function)(void *), void *argument) {
        pthread_t thread;

        add_rule("stall", rule);
        ck_assert_int_eq(pthread_create(&thread, NULL, function, argument), 0);
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
        return thread;
}

static void let_stalled_finish(pthread_t thread) {
        ASSERT_EQ(SIMCTL("stalled").status, 0);
        SIMCTL("lift");
        pthread_join(thread, NULL);
}

struct creation {
        struct agent *agent;
        struct hal_segment *segment;
        struct error error;
};

static void *create_large(void *data) {
        struct creation *creation = data;

        hal_ascend_owner.create(creation->agent->device, GIB, false, &creation->segment,
                                &creation->error);
        return NULL;
}

static int step_work_beside_a_stalled_create(struct agent *agent) {
        struct creation large = { .agent = agent };
        pthread_t thread = stall("drvMemsetD8:once", create_large, &large);

        ck_assert_int_eq(step_share(agent), 0);
        ck_assert_int_eq(step_destroy(agent), 0);
        ck_assert_int_eq(step_create(agent), 0);
        ck_assert_int_gt(step_get_free(agent), 0);

        let_stalled_finish(thread);
        ck_assert_msg(large.segment, "%s", large.error.text);
        return hal_ascend_owner.destroy(large.segment, false, &agent->error);
}

TEST(a_stalled_create_holds_up_no_other_segment, .n_loops = 2, .tags = "threads") {
        struct agent *keeper;

        sim_use(_i ? "910b" : "gva-v3");
        keeper = keeper_new();
        keeper->peer = getpid();
        MUST(keeper, step_work_beside_a_stalled_create);
        keeper_end(keeper);
}

static void *open_device(void *agent) {
        step_open(agent);
        return NULL;
}

static int step_open_beside_a_stalled_device(struct agent *agent) {
        static struct agent slow = { .number = OTHER };
        pthread_t thread = stall("aclrtSetDevice:device=0", open_device, &slow);

        ck_assert_int_eq(step_open(agent), 0);
        ck_assert_int_eq(step_create(agent), 0);

        let_stalled_finish(thread);
        ck_assert_msg(slow.device, "%s", slow.error.text);
        return 0;
}

TEST(a_stalled_device_holds_up_no_other, .tags = "threads") {
        struct agent *keeper;

        sim_use("910b");
        keeper = agent_new(NULL);
        MUST(keeper, step_open_beside_a_stalled_device);
        keeper_end(keeper);
}
