/* SPDX-License-Identifier: MIT */

/*
 * Work per turn is bounded. The daemon is stopped while one client queues much work and another
 * queues questions about the number of buffers. The answers tell how much was done between them.
 */

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "tests/isolation/users.h"

#define N_QUESTIONS 2000
#define N_CONNECTIONS 100 /* more than the daemon polls at once */

static const struct msg_alloc unmapped = { .flags = PROTO_NO_MAP };

struct scene {
        struct daemon *d;
        struct raw *busy, *watcher;
};

static struct scene set_scene(void) {
        struct scene scene = { .d = DAEMON_START() };

        scene.busy = raw_connect_as(STRANGER);
        scene.watcher = raw_connect_as((struct identity){});
        return scene;
}

/* Returns their ids. */
static const uint64_t *hold_buffers(struct raw *raw, size_t n_batches) {
        uint64_t *ids = test_alloc(n_batches * PROTO_BATCH_MAX * sizeof(*ids));
        struct msg_buffer buffer;
        struct msg_grant grant;

        /* One segment for all, so that nothing has to wait for the keeper later. */
        uint64_t id = raw_alloc(raw, unmapped, 8 * MIB).id;
        struct packet *release = raw_notice(raw, PACKET_RELEASE);

        wire_put(&release->wire, msg_release, .buffer = id, .writable = true);
        raw_send_notice(raw, release);
        for (size_t i = 0; i < n_batches; i++) {
                ASSERT_EQ(raw_call(raw, alloc_request(raw, 1, unmapped, PROTO_BATCH_MAX, 1)), 0);
                wire_record(&raw->reply.payload, msg_grant, &grant);
                for (size_t k = 0; k < PROTO_BATCH_MAX; k++) {
                        wire_record(&raw->reply.payload, msg_buffer, &buffer);
                        ids[i * PROTO_BATCH_MAX + k] = buffer.id;
                }
                ASSERT_EQ(raw->reply.payload.error, 0);
        }
        return ids;
}

/* The number goes from @start to @end, by @step_max at most from one answer to the next. */
static void assert_interleaved(struct scene *scene, uint64_t start, uint64_t end,
                               uint64_t step_max) {
        struct wire questions = WIRE_WRITER;
        size_t n_midway = 0;
        uint64_t last = start;

        for (size_t i = 0; i < N_QUESTIONS; i++)
                burst_add(&questions, raw_request(scene->watcher, PACKET_STATUS, 1));
        burst_send(scene->watcher, &questions);
        daemon_thaw(scene->d);

        /* The first half's answers fit in the socket, so they do not depend on this process. */
        for (size_t i = 0; i < N_QUESTIONS / 2; i++) {
                struct msg_status status;
                uint64_t step;

                ASSERT_EQ(raw_next_result(scene->watcher), 0);
                ASSERT_EQ(wire_record(&scene->watcher->reply.payload, msg_status, &status), 0);
                step = max_u64(last, status.n_buffers) - min_u64(last, status.n_buffers);
                ASSERT(step <= step_max, "%" PRIu64 " buffers were dealt with in one go", step);
                n_midway += step > 0 && status.n_buffers != end;
                last = status.n_buffers;
        }
        ASSERT(n_midway >= 2, "only %zu answers came while the work went on", n_midway);
}

TEST(flood_and_huge_batches_take_turns_with_others, .n_loops = 2) {
        size_t batch = _i ? PROTO_BATCH_MAX : 1, n_requests = _i ? 10 : 1000;
        struct scene scene = set_scene();
        struct wire flood = WIRE_WRITER;

        hold_buffers(scene.busy, 1);
        daemon_freeze(scene.d);
        for (size_t i = 0; i < n_requests; i++)
                burst_add(&flood, alloc_request(scene.busy, (uint16_t)(i + 1), unmapped, batch, 1));
        burst_send(scene.busy, &flood);

        assert_interleaved(&scene, PROTO_BATCH_MAX, PROTO_BATCH_MAX + n_requests * batch,
                           _i ? 2 * PROTO_BATCH_MAX : 200);
        for (size_t i = 0; i < n_requests; i++)
                ASSERT_EQ(raw_next_result(scene.busy), 0);
}

TEST(flood_of_releases_takes_turns_with_others) {
        const size_t n_notices = 64, per_notice = 64;
        struct scene scene = set_scene();
        const uint64_t *id = hold_buffers(scene.busy, n_notices * per_notice / PROTO_BATCH_MAX);

        daemon_freeze(scene.d);
        for (size_t i = 0; i < n_notices; i++) {
                struct packet *notice = raw_notice(scene.busy, PACKET_RELEASE);

                for (size_t k = 0; k < per_notice; k++)
                        wire_put(&notice->wire, msg_release, .buffer = *id++, .writable = true);
                raw_send_notice(scene.busy, notice);
        }
        /* This one has to wait for them all, which is no reason to do them all at once. */
        raw_send(scene.busy, raw_request(scene.busy, PACKET_SYNC, 1));

        assert_interleaved(&scene, n_notices * per_notice, 0, 2 * PROTO_BATCH_MAX);
        ASSERT_EQ(raw_next_result(scene.busy), 0);
        ASSERT_EQ(daemon_status(connect_as(STRANGER)).n_buffers, 0);
}

/* SHMD_TEST_BUFFERS=4194304 also shows that the default limits admit that many. */
TEST(clean_up_after_a_client_takes_turns_with_others, .timeout_sec = 300) {
        const size_t n_batches =
                strtoull(getenv("SHMD_TEST_BUFFERS") ?: "102400", NULL, 10) / PROTO_BATCH_MAX;
        struct scene scene = set_scene();
        shmc *c = connect_as(STRANGER);

        hold_buffers(scene.busy, n_batches);
        daemon_freeze(scene.d);
        raw_close(scene.busy);
        assert_interleaved(&scene, n_batches * PROTO_BATCH_MAX, 0, 8 * PROTO_BATCH_MAX);
        for (uint64_t left; (left = daemon_status(c).n_buffers) > 0;)
                WAIT_UNTIL(daemon_status(c).n_buffers < left);
}

static void release_ids(struct raw *raw, const uint64_t ids[], size_t n) {
        struct packet *notice = raw_notice(raw, PACKET_RELEASE);

        for (size_t i = 0; i < n; i++)
                wire_put(&notice->wire, msg_release, .buffer = ids[i], .writable = true);
        ck_assert(raw_send_notice(raw, notice));
}

/* Each connection allocates, releases or ends. */
TEST(many_connections_get_the_turns_of_one_user, .n_loops = 3) {
        const uint64_t n_buffers = N_CONNECTIONS * PROTO_BATCH_MAX;
        struct scene scene = set_scene();
        const uint64_t *ids[N_CONNECTIONS];
        struct raw *raws[N_CONNECTIONS];

        for (size_t i = 0; i < N_CONNECTIONS; i++) {
                raws[i] = raw_connect_as(STRANGER);
                ids[i] = _i == 0 ? NULL : hold_buffers(raws[i], 1);
                /* This ends the batch's receipt, which would be cleaned up before the buffers. */
                ASSERT_EQ(raw_call(raws[i], raw_request(raws[i], PACKET_SYNC, 1)), 0);
        }
        hold_buffers(scene.busy, 1);
        daemon_freeze(scene.d);
        for (size_t i = 0; i < N_CONNECTIONS; i++)
                if (_i == 0)
                        raw_send(raws[i], alloc_request(raws[i], 1, unmapped, PROTO_BATCH_MAX, 1));
                else if (_i == 1)
                        release_ids(raws[i], ids[i], PROTO_BATCH_MAX);
                else
                        raw_close(raws[i]);
        assert_interleaved(&scene, PROTO_BATCH_MAX + (_i == 0 ? 0 : n_buffers),
                           PROTO_BATCH_MAX + (_i == 0 ? n_buffers : 0), 2 * PROTO_BATCH_MAX);
        for (size_t i = 0; _i == 0 && i < N_CONNECTIONS; i++)
                ASSERT_EQ(raw_next_result(raws[i]), 0);
}

TEST(many_greetings_get_the_turns_of_one_user) {
        struct scene scene = set_scene();
        struct raw *raws[N_CONNECTIONS];
        struct msg_status status;

        for (size_t i = 0; i < N_CONNECTIONS; i++)
                raws[i] = AS(STRANGER, raw_open(scene.d->socket));
        raw_connect_as(STRANGER); /* so those before it have been accepted */
        daemon_freeze(scene.d);
        for (size_t i = 0; i < N_CONNECTIONS; i++) {
                struct packet *hello = proto_greeting(PROTO_MAGIC, PROTO_VERSION, 1, NULL);

                wire_put(&hello->wire, msg_hello, .name = "");
                ck_assert(raw_send(raws[i], hello));
        }
        raw_send(scene.watcher, raw_request(scene.watcher, PACKET_STATUS, 1));
        daemon_thaw(scene.d);

        ASSERT_EQ(raw_next_result(scene.watcher), 0);
        ASSERT_EQ(wire_record(&scene.watcher->reply.payload, msg_status, &status), 0);
        ck_assert_uint_lt(status.n_clients, 8);
        for (size_t i = 0; i < N_CONNECTIONS; i++) {
                ck_assert(raw_receive(raws[i]));
                raw_close(raws[i]);
        }
}

static uint64_t next_buffer_id(struct raw *raw) {
        struct msg_buffer buffer;
        struct msg_grant grant;

        ASSERT_EQ(raw_next_result(raw), 0);
        wire_record(&raw->reply.payload, msg_grant, &grant);
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_buffer, &buffer), 0);
        return buffer.id;
}

/* With a request in progress, the answer comes once the keeper has read all that was sent to it. */
static void ping(struct raw *raw) {
        ck_assert(raw_send(raw, packet_new(PACKET_PING, 0)) && raw_receive(raw));
        ASSERT_EQ(raw->reply.header.type, PACKET_PING);
}

/* Ids tell in which order the buffers were finished. */
TEST(keeper_takes_turns_between_users) {
        const struct msg_alloc own = { .heap = "@ascend:6",
                                       .flags = PROTO_NO_MAP | PROTO_DEDICATED };
        struct raw *busy, *other;
        size_t n_before = 0;
        uint64_t id;

        DAEMON_START(.model = "910b", .config = "[Device ascend:6]\nDeviceNode=/dev/null\n");
        busy = raw_connect_as(STRANGER);
        other = raw_connect_as(OWNER);
        raw_alloc(other, own, 1);
        ASSERT_EQ(SIMCTL("stall", "halMemCreate:device=6:once").status, 0);
        for (uint16_t tag = 1; tag <= 20; tag++)
                raw_send(busy, alloc_request(busy, tag, own, 1, 1));
        ping(busy);
        raw_send(other, alloc_request(other, 1, own, 1, 1));
        ping(other);
        SIMCTL("lift");

        id = next_buffer_id(other);
        for (size_t i = 0; i < 20; i++)
                n_before += next_buffer_id(busy) < id;
        ck_assert_uint_le(n_before, 2);
}

#define PIECE (64 * KIB)

/* They are too large, too many, or too aligned: the last seem to fit until they are tried. */
TEST(waiters_that_do_not_fit_hold_up_no_allocation, .n_loops = 3) {
        const struct msg_alloc small = { .heap = "small", .flags = PROTO_NO_MAP };
        struct daemon *d = DAEMON_START(.config = "[Heap small]\nMaxSize=16M\n");
        struct raw *raw = raw_connect(d->socket), *waiting[2];
        struct wire burst = WIRE_WRITER;
        struct msg_buffer hole;
        size_t n_before = 0;

        do
                hole = raw_alloc(raw, small, PIECE);
        while (hole.offset % (2 * PIECE) == 0);
        while (raw_call(raw, alloc_request(raw, 1, small, 1, PIECE)) == 0)
                ;
        for (size_t i = 0; i < ARRAY_SIZE(waiting); i++) {
                waiting[i] = raw_connect(d->socket);
                for (uint16_t tag = 1; tag <= 1000; tag++) {
                        struct packet *packet = waiting_request(waiting[i], PACKET_ALLOC, tag);

                        wire_put(&packet->wire, msg_alloc, .heap = "small", .flags = PROTO_NO_MAP,
                                 .alignment = _i == 2 ? 2 * PIECE : 0);
                        for (int k = 0; k < (_i == 1 ? 4 : 1); k++)
                                wire_put(&packet->wire, msg_number, _i == 0 ? MIB : PIECE);
                        ck_assert(raw_send(waiting[i], packet));
                }
                ASSERT_EQ(raw_call(waiting[i], raw_request(waiting[i], PACKET_SYNC, 1001)), 0);
        }

        daemon_freeze(d);
        release_ids(raw, &hole.id, 1);
        burst_add(&burst, alloc_request(raw, 1, small, 1, PIECE));
        for (size_t i = 0; i < 1000; i++)
                burst_add(&burst, raw_request(raw, PACKET_SYNC, 2));
        burst_send(raw, &burst);
        daemon_thaw(d);
        while (raw_next_result(raw) == 0 && raw->reply.header.tag == 2)
                n_before++;
        ASSERT_EQ(raw->result.code, 0);
        ck_assert_uint_le(n_before, _i == 2 ? 250 : 0);
        raw_close(raw);
        raw_close(waiting[0]);
        raw_close(waiting[1]);
}

static int churn_once(shmc *c) {
        static const uint64_t sizes[SHMC_BATCH_MAX];
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        int r = shmc_alloc_many(c, SHMC_BATCH_MAX, sizes, NULL, buffers);

        if (r >= 0)
                shmc_release_many(SHMC_BATCH_MAX, buffers);
        return r;
}

#define N_CHURNERS 300

static atomic_int n_churning;

/* Those that start with a segment give the keeper many answers to send before the one that ends a
 * compaction. */
static void *churn(void *c) {
        static atomic_int n_started;

        if (n_started++ >= N_CHURNERS / 2)
                shmc_release(ALLOC(c, 1, .flags = SHMC_DEDICATED));
        for (int i = 0; i < 14; i++)
                ASSERT_OK(churn_once(c));
        n_churning--;
        return NULL;
}

/* What is live takes some 8 MiB, and several times the limit is appended. */
TEST(saved_state_stays_small_beside_many_connections, .timeout_sec = 120) {
        pthread_t threads[N_CHURNERS];
        shmc *c[N_CHURNERS], *watcher;
        uint64_t peak = 0;
        struct rlimit limit;
        struct daemon *d;

        ASSERT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
        if (limit.rlim_max < 8 * N_CHURNERS)
                test_skip("RLIMIT_NOFILE is too low");
        limit.rlim_cur = limit.rlim_max;
        ASSERT_SYS(setrlimit(RLIMIT_NOFILE, &limit));
        d = DAEMON_START();
        watcher = connect_as((struct identity){});
        for (size_t i = 0; i < N_CHURNERS; i++)
                c[i] = connect_as(STRANGER);
        n_churning = N_CHURNERS;
        kept(ALLOC(c[0], 1));
        daemon_freeze(d);
        for (size_t i = 0; i < N_CHURNERS; i++)
                ASSERT_EQ(pthread_create(&threads[i], NULL, churn, c[i]), 0);
        daemon_thaw(d);
        while (n_churning > 0) {
                peak = max_u64(peak, daemon_status(watcher).state_size);
                usleep(USEC_PER_MSEC);
        }
        for (size_t i = 0; i < N_CHURNERS; i++)
                pthread_join(threads[i], NULL);
        ck_assert_uint_le(peak, 36 * MIB);
}

TEST(saved_state_stops_growing_while_the_keeper_is_stopped) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = CONNECT(.timeout_usec = 400 * USEC_PER_MSEC), *patient = CONNECT();
        shmc_buffer *b = ALLOC(c, 1);
        int r = 0;

        freeze(d->keeper_pid);
        for (int i = 0; i < 1000 && r >= 0; i++)
                r = churn_once(c);
        ASSERT_SYS(kill(d->keeper_pid, SIGCONT));
        ASSERT_EQ(r, -ETIMEDOUT);
        WAIT_UNTIL(daemon_status(patient).n_buffers == 1);
        shmc_release(b);
        shmc_disconnect(c);
        shmc_disconnect(patient);
}
