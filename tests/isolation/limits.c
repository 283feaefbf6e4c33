/* SPDX-License-Identifier: MIT */

/* Each key of [Limits], up to its last permitted amount and one beyond. */

#include <sys/resource.h>

#include "tests/isolation/users.h"

#define CONNECTIONS 8
#define BUFFERS 16
#define SEGMENTS 5
#define TOKENS 5
#define SETS 3
#define SET_TABLES 2 /* pages */
#define REQUESTS 2
#define RESULTS 30
#define QUEUED_REPLIES 2000
#define DESCRIPTORS 2
#define LOG_LINES 20

#define TENANT STRANGER
#define PLENTY 1000

/* What the tenant has used up so far, so that the steps work alone and in a row. */
struct scene {
        struct daemon *d;
        shmc *root, *tenant;
        const char *tokens[BUFFERS + 1]; /* of another user's buffers */
        size_t n_connections, n_buffers, n_segments, n_sets, n_waiting;
};

static struct scene *set_scene(void) {
        struct scene *scene = test_alloc(sizeof(*scene));
        const char *config =
                format("[Limits]\nConnections=%d\nBuffers=%d\nSegments=%d\nTokens=%d\nSets=%d\n"
                       "SetTables=%" PRIu64 "\nRequests=%d\nResults=%d\nQueuedReplies=%d\n"
                       "Descriptors=%d\nLogLines=%d\n"
                       "[Heap open]\nMode=0666\n[Heap full]\nMode=0666\nMaxSize=1M\n",
                       CONNECTIONS, BUFFERS, SEGMENTS, TOKENS, SETS, SET_TABLES * page_size(),
                       REQUESTS, RESULTS, QUEUED_REPLIES, DESCRIPTORS, LOG_LINES);

        scene->d = DAEMON_START(.config = config);
        scene->root = connect_as((struct identity){});
        kept(ALLOC(scene->root, MIB, .heap = "full"));
        for (size_t i = 0; i < ARRAY_SIZE(scene->tokens); i += TOKENS) {
                shmc *lender = connect_as((struct identity){ .uid = 61500 + i });

                for (size_t k = i; k < min_u64(i + TOKENS, ARRAY_SIZE(scene->tokens)); k++)
                        scene->tokens[k] = EXPORT(kept(ALLOC(lender, 1, .heap = "open")));
        }
        scene->tenant = connect_as(TENANT);
        kept(IMPORT(scene->tenant, scene->tokens[0]));
        scene->n_connections = scene->n_buffers = 1;
        return scene;
}

static struct raw *connect_raw(struct scene *scene) {
        scene->n_connections++;
        return raw_connect_as(TENANT);
}

static shmc_set *open_draft(struct scene *scene) {
        return OPEN_DRAFT(scene->tenant, format("net%zu", scene->n_sets++), .flags = SHMC_BUILD);
}

/* Even an empty table takes a page, in a segment of its own. */
static void use_up_set_tables(struct scene *scene) {
        shmc_set *draft;

        for (; scene->n_segments < SET_TABLES; scene->n_segments++)
                commit_and_close(open_draft(scene));
        draft = open_draft(scene);
        ASSERT_FAILS(shmc_set_commit(draft), -EDQUOT, "SetTables=");
        shmc_set_close(draft);
        scene->n_sets--;
}

static void close_set(void *s) {
        shmc_set_close(s);
}

static void use_up_sets(struct scene *scene) {
        shmc_set *s = NULL;

        for (; scene->n_sets < SETS; scene->n_buffers++)
                test_defer(close_set, open_draft(scene));
        ASSERT_FAILS(
                shmc_set_open(scene->tenant, "more", SHMC_OPTIONS(set, .flags = SHMC_BUILD), &s),
                -EDQUOT, "Sets=");
}

static void use_up_segments(struct scene *scene) {
        for (; scene->n_segments < SEGMENTS; scene->n_segments++, scene->n_buffers++)
                kept(ALLOC(scene->tenant, 1, .flags = SHMC_DEDICATED));
        ASSERT_ALLOC_FAILS(scene->tenant, 1, -EDQUOT, "Segments=", .flags = SHMC_DEDICATED);
        ASSERT_ALLOC_FAILS(scene->tenant, 1, -EDQUOT, "Segments=", .wait_usec = SHMC_FOREVER);
}

static void use_up_tokens(struct scene *scene) {
        shmc_buffer *b = kept(IMPORT(scene->tenant, scene->tokens[0]));
        const char *token = NULL;

        for (size_t i = 0; i < TOKENS; i++)
                token = EXPORT(b);
        ASSERT_EXPORT_FAILS(b, -EDQUOT, "Tokens=");
        ASSERT_OK(shmc_revoke(scene->tenant, token));
        EXPORT(b);
}

/* The replies wait in the client's socket, each with a descriptor, and one is free. */
static void use_up_descriptors(struct scene *scene) {
        struct raw *raw = connect_raw(scene);
        uint64_t id = raw_import(raw, scene->tokens[0]).id;
        size_t reply_size;

        scene->n_buffers++;
        ASSERT_EQ(raw_call(raw, map_request(raw, 1, id, true)), 0);
        reply_size = PACKET_HEADER_SIZE + raw->reply.header.length;
        for (size_t i = 0; i < 2 * (DESCRIPTORS + 1) + 1; i++)
                raw_send(raw, map_request(raw, 1, id, true));

        for (int round = 0; round < 2; round++) {
                WAIT_UNTIL(raw_unread(raw) >= (DESCRIPTORS + 1) * reply_size);
                for (int i = 0; i < 10; i++)
                        ASSERT_OK(shmc_sync(scene->root));
                ASSERT_EQ(raw_unread(raw), (DESCRIPTORS + 1) * reply_size);
                /* Nothing is lost: the rest comes once these have been read. */
                for (int i = 0; round == 0 && i <= DESCRIPTORS; i++) {
                        ASSERT_EQ(raw_next_result(raw), 0);
                        ASSERT_EQ(raw->reply.fds.n_fds, 1);
                }
        }
}

static void use_up_requests(struct scene *scene) {
        struct raw *raw = connect_raw(scene);

        for (uint16_t tag = 1; tag <= REQUESTS + 1; tag++) {
                struct packet *packet = waiting_request(raw, PACKET_ALLOC, tag);

                wire_put(&packet->wire, msg_alloc, .heap = "full");
                wire_put(&packet->wire, msg_number, 1);
                raw_send(raw, packet);
        }
        ASSERT_EQ(raw_next_result(raw), -EDQUOT);
        ASSERT_EQ(raw->reply.header.tag, REQUESTS + 1);
        ASSERT_CONTAINS(raw->result.text, "Requests=");
        scene->n_waiting = REQUESTS;
}

static void use_up_buffers(struct scene *scene) {
        size_t next = 1;

        for (; scene->n_buffers < BUFFERS; scene->n_buffers++)
                kept(IMPORT(scene->tenant, scene->tokens[next++]));
        ASSERT_IMPORT_FAILS(scene->tenant, scene->tokens[next], -EDQUOT, "Buffers=");
        if (scene->n_waiting == 0)
                ASSERT_ALLOC_FAILS(scene->tenant, 1, -EDQUOT, "Buffers=");
        /* Another reference to a buffer that it has is not another buffer. */
        kept(IMPORT(scene->tenant, scene->tokens[0]));
}

static void use_up_results(struct scene *scene) {
        size_t n = RESULTS - scene->n_waiting;
        shmc_buffer *buffers[RESULTS + 1];
        const char *tokens[RESULTS + 1];

        for (size_t i = 0; i < ARRAY_SIZE(tokens); i++)
                tokens[i] = scene->tokens[0];
        ASSERT_FAILS(shmc_import_many(scene->tenant, n + 1, tokens, NULL, buffers), -EDQUOT,
                     "Results=");
        ASSERT_OK(shmc_import_many(scene->tenant, n, tokens, NULL, buffers));
        shmc_release_many(n, buffers);
}

static void use_up_log_lines(struct scene *scene) {
        const char *line = ", user 61004): ";

        while (count_occurrences(daemon_log(scene->d), line) < LOG_LINES) {
                ASSERT(!strstr(daemon_log(scene->d), "LogLines="), "a line was left out too early");
                ASSERT_FAILS(shmc_heap_remove(scene->tenant, "open"), -EACCES, "");
        }
        for (int i = 0; i < 5; i++)
                ASSERT_FAILS(shmc_heap_remove(scene->tenant, "open"), -EACCES, "");
        ASSERT_EQ(count_occurrences(daemon_log(scene->d), line), LOG_LINES);
        ASSERT_EQ(count_occurrences(daemon_log(scene->d), "LogLines="), 1);

        ASSERT_FAILS(shmc_heap_remove(connect_as(OWNER), "open"), -EACCES, "");
        ASSERT_CONTAINS(daemon_log(scene->d), "user 61001)");
}

static void use_up_queued_replies(struct scene *scene) {
        struct raw *raw = connect_raw(scene);
        struct wire burst = WIRE_WRITER;

        for (size_t i = 0; i < PLENTY; i++) {
                struct packet *packet = raw_request(raw, PACKET_LIST_BUFFERS, 1);

                wire_put(&packet->wire, msg_list, .cursor = 0);
                burst_add(&burst, packet);
        }
        burst_send(raw, &burst);
        WAIT_UNTIL(raw_unread(raw) > QUEUED_REPLIES);
}

static void use_up_connections(struct scene *scene) {
        shmc *c = NULL;

        while (scene->n_connections < CONNECTIONS)
                connect_raw(scene);
        ASSERT_FAILS(AS(TENANT, shmc_connect(NULL, &c)), -EDQUOT, "Connections=");
}

static void assert_others_are_served(struct scene *scene) {
        shmc *c = connect_as(MEMBER);
        shmc_buffer *b = kept(ALLOC(c, 100));

        fill(b, 1);
        ASSERT_FILLED(kept(IMPORT(connect_as(MEMBER), EXPORT(b))), 1);
        PUBLISH(c, "net", 1);
        ASSERT_EQ(count_sets(c), 1);
        ASSERT_EQ(count_clients(c), 2);
        ASSERT_EQ(count_buffers(scene->root), daemon_status(scene->root).n_buffers);
        ASSERT_EQ(count_heaps(scene->tenant), daemon_status(scene->tenant).n_heaps);
        ASSERT_EQ(RUN(build_path("client/shmctl/shmctl"), "status").status, 0);
}

static void (*const steps[])(struct scene *scene) = {
        use_up_set_tables, use_up_sets,    use_up_segments, use_up_tokens,    use_up_descriptors,
        use_up_requests,   use_up_buffers, use_up_results,  use_up_log_lines, use_up_connections,
};

TEST(limit_refuses_the_first_beyond_it, .n_loops = ARRAY_SIZE(steps)) {
        steps[_i](set_scene());
}

TEST(user_at_every_limit_leaves_the_others_served) {
        struct scene *scene = set_scene();

        use_up_queued_replies(scene);
        for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
                steps[i](scene);
        assert_others_are_served(scene);
}

#define BATCH 8

/* The bytes of the replies that have been made, and are not in the client's socket yet. */
static int64_t count_queued(shmc *root, const struct raw *raw, size_t reply_size) {
        uint64_t n_answered = daemon_status(root).n_buffers / BATCH - 1;

        return (int64_t)(n_answered * reply_size) - (int64_t)raw_unread(raw);
}

/* A refusal would be one more unread reply, so the daemon stops reading instead. */
TEST(unread_replies_hold_back_further_requests) {
        struct msg_alloc options = { .flags = PROTO_NO_MAP };
        struct wire burst = WIRE_WRITER;
        size_t reply_size;
        struct raw *raw;
        shmc *root;

        DAEMON_START(.config = format("[Limits]\nQueuedReplies=%d\n", QUEUED_REPLIES));
        root = connect_as((struct identity){});
        raw = raw_connect_as(TENANT);
        ASSERT_EQ(raw_call(raw, alloc_request(raw, 1, options, BATCH, 1)), 0);
        reply_size = PACKET_HEADER_SIZE + raw->reply.header.length;
        for (uint16_t tag = 1; tag <= PLENTY; tag++)
                burst_add(&burst, alloc_request(raw, tag, options, BATCH, 1));
        burst_send(raw, &burst);

        WAIT_UNTIL(count_queued(root, raw, reply_size) > QUEUED_REPLIES);
        for (int i = 0; i < 20; i++)
                ASSERT(count_queued(root, raw, reply_size) <=
                               (int64_t)(QUEUED_REPLIES + reply_size),
                       "the daemon has read on");
        for (size_t i = 0; i < PLENTY; i++)
                ASSERT_EQ(raw_next_result(raw), 0);
}

TEST(defaults_allow_1024_connections) {
        struct raw *last = NULL;
        struct rlimit limit;

        ASSERT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
        if (limit.rlim_max < 8192)
                test_skip("the hard limit on descriptors is below 8192");
        limit.rlim_cur = limit.rlim_max;
        ASSERT_SYS(setrlimit(RLIMIT_NOFILE, &limit));

        DAEMON_START();
        for (size_t i = 0; i < 1024; i++)
                last = raw_connect_as(TENANT);
        raw_alloc(last, (struct msg_alloc){}, 1);
        ASSERT_EQ(count_clients(connect_as((struct identity){})), 1025);
}
