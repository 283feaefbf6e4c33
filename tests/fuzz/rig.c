/* SPDX-License-Identifier: MIT */
#include "tests/fuzz/rig.h"
#include "base/clock.h"
#include "daemon/front/client.h"
#include "daemon/front/identity.h"
#include "daemon/model/lifecycle.h"

#define TURNS_MAX 200000
#define START_USEC (1000 * USEC_PER_SEC)

#define HEAPS                                                                          \
        "[Heap team]\nOwner=1001\nGroup=100\nMode=0664\nMaxSize=16M\n"                 \
        "[Heap card]\nDevice=ascend:0\nOwner=1001\nGroup=100\nMode=0660\nFabric=yes\n" \
        "[Heap late]\nDevice=ascend:1\nMode=0666\n"

static const char *const config_texts[] = {
        "[Limits]\nSegments=128\n" HEAPS "[Heap guarded]\nGuard=yes\nMode=0666\n"
        "[Set net]\nPath=/net\nHeap=card\n",
        "[Daemon]\nGuardSample=2\nAdminGroup=200\n[Limits]\nSegments=128\n"
        "[Device ascend]\nCapacity=8M\n" HEAPS
        "[Heap card]\nPark=yes\nMinSize=2M\n[Set net]\nPath=/other\n",
        "[Limits]\nConnections=2\nBuffers=8\nSegments=3\nTokens=4\nRequests=2\nResults=16\n"
        "Sets=2\nSetTables=64k\n"
        "QueuedReplies=100\nDescriptors=0\nLogLines=2\n[Device host]\nCapacity=1M\n" HEAPS,
        ("[Daemon]\nDefaultDevice=ascend:0\n[Limits]\nSegments=128\n[Device host]\nUserQuota=0\n"
         "[Heap team]\nDevice=host\nOwner=1003\nMaxSize=64k\n[Heap "
         "card]\nDevice=host\nMode=0666\n"),
};

static uint64_t made_up_usec = START_USEC, random_state;
static unsigned connecting_user;

int __real_clock_gettime(clockid_t clock, struct timespec *ret);
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret);
ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags);

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret) {
        if (clock != CLOCK_MONOTONIC && clock != CLOCK_BOOTTIME)
                return __real_clock_gettime(clock, ret);
        *ret = usec_to_timespec(made_up_usec);
        return 0;
}

ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags) {
        for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
                uint64_t word = scramble(++random_state);

                memcpy((uint8_t *)bytes + at, &word, min_u64(sizeof(word), size - at));
        }
        return (ssize_t)size;
}

/* Replaces daemon/front/identity.c. */
int identity_read(int fd, struct identity *ret, int *ret_pidfd) {
        static const uint32_t gids[RIG_N_USERS] = { 0, 100, 100, 200 };

        *ret = (struct identity){ .pid = 10 + connecting_user,
                                  .uid = connecting_user ? 1000 + connecting_user : 0,
                                  .gid = gids[connecting_user],
                                  .privileged = connecting_user == 0 };
        *ret_pidfd = -1;
        return 0;
}

const struct config *rig_config(unsigned number) {
        static struct config *configs[ARRAY_SIZE(config_texts)];
        size_t i = number % ARRAY_SIZE(configs);
        struct error error;

        if (!configs[i]) {
                FILE *file = fmemopen((char *)config_texts[i], strlen(config_texts[i]), "r");

                REQUIRE(file && rig_read_config(file, &configs[i], &error) == 0);
                fclose(file);
        }
        return configs[i];
}

void rig_init(struct rig *rig, const struct config *config) {
        struct error error;
        sd_event *event;

        made_up_usec = START_USEC;
        random_state = 0;
        log_set_level(getenv("FUZZ_LOG_LEVEL") ?: "emerg", &error);
        *rig = (struct rig){ .config = config };
        stand_in_init(&rig->keeper);
        REQUIRE(sd_event_new(&event) >= 0 && loop_init(&rig->loop, event) >= 0);
        rig_start(rig);
        rig_run(rig);
}

void rig_deinit(struct rig *rig) {
        rig_kill(rig);
        stand_in_deinit(&rig->keeper);
        loop_deinit(&rig->loop);
        sd_event_unref(rig->loop.event);
}

void rig_accept(struct rig *rig, int fd, unsigned user) {
        connecting_user = user % RIG_N_USERS;
        client_accept(fd, rig->server);
}

void rig_run(struct rig *rig) {
        for (size_t n_turns = 0; rig->server; n_turns++) {
                bool is_due = server_flush(rig->server) <= now_usec();
                bool keeper_worked = stand_in_serve(&rig->keeper);
                int n_events = loop_run(&rig->loop, 0);

                REQUIRE(n_events >= 0 && n_turns < TURNS_MAX);
                REQUIRE(rig->server->failure.code == 0 && !rig->server->keeper.lost);
                if (n_events > 0 && rig->before_writing)
                        rig->before_writing(rig);
                if (!is_due && !keeper_worked && n_events == 0)
                        return;
        }
}

void rig_pass_time(uint64_t usec) {
        made_up_usec += usec;
}

void rig_reload(struct rig *rig, const struct config *config) {
        struct error error;

        if (model_configure(&rig->server->model, config, false, &error) >= 0)
                rig->config = config;
        else
                REQUIRE_SENTENCE(error.code, error.text);
        rig_run(rig);
}

void rig_kill(struct rig *rig) {
        rig->server = server_free(rig->server);
}

bool rig_start(struct rig *rig) {
        struct error error;
        int r;

        /* Ids start from the clock, and count on it being faster than they are. */
        rig_pass_time(100 * USEC_PER_MSEC);
        r = server_new(&rig->loop, rig->config, NULL, stand_in_attach(&rig->keeper), 1,
                       &rig->server, &error);
        if (r >= 0)
                return true;
        if (!rig->state_is_forged)
                fprintf(stderr, "%s\n", error.text);
        REQUIRE(rig->state_is_forged && r == -EUCLEAN);
        REQUIRE_SENTENCE(r, error.text);
        return false;
}

static uint64_t digest(const struct model *model) {
        uint64_t sum = 0;

        TREE_FOREACH (struct buffer, buffer, &model->buffers) {
                sum = scramble(sum ^ buffer->node.key) + buffer->segment->node.key;
                sum = scramble(sum ^ buffer_offset(buffer)) + buffer->size;
                sum = scramble(sum ^ buffer->n_tokens) + buffer->n_keeping_tokens;
                BUFFER_FOREACH_HOLD (hold, buffer)
                        sum += scramble(scramble(hold->session->node.key + hold->n_references[0]) +
                                        hold->n_references[1]);
        }
        TREE_FOREACH (struct token, token, &model->tokens)
                sum = scramble(sum ^ token->node.key) + token->expiry +
                      token_flags_encode(token->flags);
        TREE_FOREACH (struct version, version, &model->versions) {
                sum = scramble(sum ^ version->node.key) + version->number;
                sum = scramble(sum ^ version->size) + version->n_writers;
                sum = scramble(sum ^ text_hash(version->set->name, 0)) +
                      (version == version->set->newest);
        }
        return sum;
}

void rig_restart(struct rig *rig) {
        uint64_t before;

        rig_run(rig);
        if (!rig->state_is_forged)
                rig_require_saved(rig);
        before = digest(&rig->server->model);
        rig_kill(rig);
        if (rig_start(rig) && !rig->state_is_forged)
                REQUIRE(digest(&rig->server->model) == before);
        rig_run(rig);
}

int rig_read_config(FILE *file, struct config **ret, struct error *error) {
        CLEANUP(config_freep) struct config *config = config_new("shmd.conf");
        int r;

        REQUIRE(config);
        r = config_parse(config, file, "shmd.conf", error) ?: config_complete(config, error);
        if (r >= 0)
                *ret = TAKE(config);
        return r;
}
