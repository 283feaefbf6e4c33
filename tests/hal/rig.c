/* SPDX-License-Identifier: MIT */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "tests/hal/rig.h"

#define TEXT_SIZE sizeof(((struct agent *)NULL)->text)
#define TEXT_OFFSET (SEGMENT_SIZE - TEXT_SIZE)

const struct model *use_model(int number) {
        static const struct model models[N_SIM_MODELS] = {
                { "910b", "Ascend910B1", "(V4)", "vmm-v2", false },
                { "910c", "Ascend910_9391", "(V4)", "vmm-v2", false },
                { "950", "Ascend950PR_9599", "(V4)", "vmm-v2", false },
                { "vmm-v1", "Ascend910B2", "(V3)", "vmm-v1", false },
                { "gva-v3", "Ascend910_9392", "(V3)", "legacy", true },
                { "gva-v2", "Ascend910B3", "(V2)", "legacy", true },
                { "gva-v1", "Ascend910B4", "(V1)", "legacy", true },
        };

        sim_use(models[number].name);
        return &models[number];
}

void add_rule(const char *kind, const char *rule) {
        ASSERT_EQ(SIMCTL(kind, rule).status, 0);
}

void assert_machine_is_clean(void) {
        struct outcome abandoned = SIMCTL("abandoned");

        ASSERT(abandoned.status == 0, "left behind: %s", abandoned.output);
        sim_assert_clean();
}

struct turn {
        struct agent *agent;
        step_fn *step;
        int result;
};

static void *turn_run(void *data) {
        struct turn *turn = data;

        turn->result = turn->step(turn->agent);
        return NULL;
}

static void agent_serve(struct child *parent, void *data) {
        struct turn turn = { .agent = data };
        pthread_t thread;

        if (turn.agent->setting)
                putenv((char *)turn.agent->setting);
        while ((turn.step = (step_fn *)(uintptr_t)hear_number(parent))) {
                ASSERT_EQ(pthread_create(&thread, NULL, turn_run, &turn), 0);
                ASSERT_EQ(pthread_join(thread, NULL), 0);
                tell_number(parent, (uint64_t)turn.result);
        }
        /* A device is never closed, and LeakSanitizer does not look in shared memory. */
        *(struct hal_device **)test_alloc(sizeof(void *)) = turn.agent->device;
#ifdef __SANITIZE_ADDRESS__
        __lsan_do_leak_check(); /* a child does not run exit handlers */
#endif
}

struct agent *agent_new(const char *setting) {
        struct agent *agent = mmap(NULL, sizeof(*agent), PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);

        ck_assert(agent != MAP_FAILED);
        *agent = (struct agent){ .setting = setting, .number = HOME };
        agent->child = child_start(agent_serve, agent);
        agent->pid = agent->child->pid;
        return agent;
}

void agent_end(struct agent *agent) {
        tell_number(agent->child, 0);
        child_join(agent->child);
        munmap(agent, sizeof(*agent));
}

int agent_take(struct agent *agent, step_fn *step) {
        agent->error = (struct error){};
        tell_number(agent->child, (uintptr_t)step);
        return (int)hear_number(agent->child);
}

int step_open(struct agent *agent) {
        struct hal_settings settings = {};
        unsigned numbers[HAL_DEVICES_MAX];
        int r;

        for (size_t i = 0; i < hal_ascend_owner.n_keys; i++) {
                if (strcmp(hal_ascend_owner.keys[i].name, "Route") == 0)
                        settings.values[i] = agent->route;
                if (strcmp(hal_ascend_owner.keys[i].name, "NoWhitelist") == 0)
                        settings.values[i] = agent->no_whitelist;
        }
        r = hal_ascend_owner.enumerate(&settings, numbers, &agent->error);
        if (r < 0)
                return r;
        return hal_ascend_owner.open(&settings, agent->number, &agent->device, &agent->info,
                                     &agent->error);
}

/* Returns MiB. */
int step_get_free(struct agent *agent) {
        uint64_t n_free;
        int r = hal_ascend_owner.get_free(agent->device, &n_free, &agent->error);

        return r < 0 ? r : (int)(n_free / MIB);
}

int step_create(struct agent *agent) {
        return hal_ascend_owner.create(agent->device, SEGMENT_SIZE, agent->fabric, &agent->segment,
                                       &agent->error);
}

int step_share(struct agent *agent) {
        struct hal_peer peer = { .pid = agent->peer, .writable = true };

        return hal_ascend_owner.share(agent->segment, agent->peer == FABRIC_PEER ? NULL : &peer,
                                      &agent->handle, &agent->error);
}

int step_destroy(struct agent *agent) {
        return hal_ascend_owner.destroy(TAKE(agent->segment), agent->in_use, &agent->error);
}

int step_keeper_read(struct agent *agent) {
        return hal_ascend_owner.transfer(
                agent->segment, HAL_TRANSFER(HAL_READ, TEXT_OFFSET, TEXT_SIZE, agent->text),
                &agent->error);
}

int step_keeper_write(struct agent *agent) {
        return hal_ascend_owner.transfer(
                agent->segment, HAL_TRANSFER(HAL_WRITE, TEXT_OFFSET, TEXT_SIZE, agent->text),
                &agent->error);
}

/* Both halves clear all of the text but its first two bytes. */
int step_keeper_clear(struct agent *agent) {
        return hal_ascend_owner.transfer(
                agent->segment, HAL_TRANSFER(HAL_CLEAR, TEXT_OFFSET + 2, TEXT_SIZE - 2, NULL),
                &agent->error);
}

/* Returns the physical id. */
int step_resolve(struct agent *agent) {
        char number[HAL_IDENTITY_MAX];
        int r = hal_ascend_user.resolve_local(agent->number, number, &agent->error);

        return r < 0 ? r : (int)strtol(number, NULL, 10);
}

int step_map(struct agent *agent) {
        int r;

        ck_assert_uint_lt(agent->n_mappings, ARRAY_SIZE(agent->mappings));
        r = hal_ascend_user.map(&agent->request, &agent->mappings[agent->n_mappings],
                                &agent->error);
        agent->n_mappings += r >= 0;
        return r;
}

static struct hal_mapping *newest(struct agent *agent) {
        ck_assert_uint_gt(agent->n_mappings, 0);
        return &agent->mappings[agent->n_mappings - 1];
}

int step_unmap(struct agent *agent) {
        hal_ascend_user.unmap(newest(agent));
        return 0;
}

int step_release(struct agent *agent) {
        hal_ascend_user.release(newest(agent));
        agent->n_mappings--;
        return 0;
}

int step_read(struct agent *agent) {
        return hal_ascend_user.transfer(newest(agent),
                                        HAL_TRANSFER(HAL_READ, TEXT_OFFSET, TEXT_SIZE, agent->text),
                                        &agent->error);
}

int step_write(struct agent *agent) {
        return hal_ascend_user.transfer(
                newest(agent), HAL_TRANSFER(HAL_WRITE, TEXT_OFFSET, TEXT_SIZE, agent->text),
                &agent->error);
}

int step_clear(struct agent *agent) {
        return hal_ascend_user.transfer(
                newest(agent), HAL_TRANSFER(HAL_CLEAR, TEXT_OFFSET + 2, TEXT_SIZE - 2, NULL),
                &agent->error);
}

struct agent *keeper_new(void) {
        struct agent *keeper = agent_new(NULL);

        MUST(keeper, step_open);
        MUST(keeper, step_create);
        return keeper;
}

void keeper_end(struct agent *keeper) {
        if (keeper->segment)
                MUST(keeper, step_destroy);
        assert_machine_is_clean();
        agent_end(keeper);
}

void hand_over(struct agent *keeper, struct agent *client) {
        client->handle = keeper->handle;
        client->request = (struct hal_map_request){
                .handle = &client->handle,
                .size = SEGMENT_SIZE,
                .alignment = 2 * MIB,
                .home = keeper->number,
                .target = keeper->number,
                .writable = true,
        };
}

void admit(struct agent *keeper, struct agent *client) {
        keeper->peer = client->pid;
        MUST(keeper, step_share);
        hand_over(keeper, client);
}

struct agent *client_new(struct agent *keeper, const char *setting) {
        struct agent *client = agent_new(setting);

        admit(keeper, client);
        MUST(client, step_map);
        return client;
}

void client_end(struct agent *client) {
        while (client->n_mappings > 0)
                MUST(client, step_release);
        agent_end(client);
}

void assert_connected(struct agent *keeper, struct agent *client) {
        static unsigned round;

        snprintf(keeper->text, TEXT_SIZE, "ping %u", ++round);
        MUST(keeper, step_keeper_write);
        MUST(client, step_read);
        ck_assert_str_eq(client->text, keeper->text);

        snprintf(client->text, TEXT_SIZE, "pong %u", round);
        MUST(client, step_write);
        MUST(keeper, step_keeper_read);
        ck_assert_str_eq(keeper->text, client->text);
}
