/* SPDX-License-Identifier: MIT */

/* Fails, in turn, every call that the simulator sees in a segment's whole life. */

#include "tests/hal/rig.h"

#define CODE "14"

struct life {
        struct agent *keeper, *client;
        const char *call;
        unsigned n_failures;
};

/* What one of these was to free is lost when it fails: trying again might free it twice. */
static bool frees(const char *call) {
        return strstr("halMemUnmap halMemAddressFree halMemRelease halMemFree halShmemCloseHandle "
                      "halShmemDestroyHandle",
                      call);
}

/* A step that fails has to say why, and to work at the next attempt. */
static void take(struct life *life, struct agent *agent, step_fn *step) {
        bool last_chance = step == step_destroy;

        if (agent_take(agent, step) >= 0)
                return;
        life->n_failures++;
        ck_assert_msg(life->call, "%s", agent->error.text);
        ASSERT_CONTAINS(agent->error.text, life->call);
        if (!strstr("aclrtGetSocName drvDeviceGetBareTgid", life->call))
                ASSERT_CONTAINS(agent->error.text,
                                " failed with code " CODE " (DRV_ERROR_NO_RESOURCES)");
        if (agent->error.code == -EOPNOTSUPP) /* the fabric trial was what failed */
                agent->fabric = false;
        if (!last_chance)
                MUST(agent, step);
}

static unsigned live(const struct model *model, const char *call) {
        struct life life = { agent_new(NULL), agent_new(NULL), call, 0 };
        struct agent *keeper = life.keeper, *client = life.client;

        keeper->route = model->route;
        take(&life, keeper, step_open);
        take(&life, keeper, step_get_free);
        keeper->fabric = strcmp(model->name, "910c") == 0;
        take(&life, keeper, step_create);
        keeper->peer = client->pid;
        take(&life, keeper, step_share);
        hand_over(keeper, client);

        client->number = 0;
        take(&life, client, step_resolve);
        client->request.target = OTHER;
        take(&life, client, step_map);
        take(&life, client, step_clear);
        take(&life, client, step_write);
        take(&life, keeper, step_keeper_read);
        take(&life, client, step_release);
        take(&life, keeper, step_destroy);

        if (!call || !frees(call))
                assert_machine_is_clean();
        agent_end(client);
        agent_end(keeper);
        return life.n_failures;
}

/* Their failure costs only a nicety, or is passed over in favour of the other devices. */
static bool may_pass_unnoticed(const char *call) {
        return frees(call) ||
               strstr("aclrtCreateContext aclrtDestroyContext drvDeviceGetPhyIdByIndex", call);
}

TEST(each_call_fails_in_turn, .n_loops = N_SIM_MODELS) {
        const struct model *model = use_model(_i);
        char *cursor, *line;
        /* One model for each route gets every use of a call, and the others the first. */
        bool thorough = strstr("910c vmm-v1 gva-v1", model->name);
        unsigned n_calls = 0;

        ck_assert_uint_eq(live(model, NULL), 0);
        cursor = format("%s", SIMCTL("calls").output);

        for (; (line = strsep(&cursor, "\n")) && *line; n_calls++) {
                const char *call = strsep(&line, " ");
                unsigned long n_times = thorough ? strtoul(line, NULL, 10) : 1;

                for (unsigned long nth = 1; nth <= n_times; nth++) {
                        const char *rule = format("%s:code=" CODE ":nth=%lu", call, nth);

                        setenv("ASCEND_SIM_DIR", format("%s/%s", test_folder(), rule), 1);
                        add_rule("fail", rule);
                        ck_assert_msg(live(model, call) == 1 || may_pass_unnoticed(call),
                                      "%s went unnoticed", rule);
                }
        }
        ck_assert_uint_ge(n_calls, 15);
}
