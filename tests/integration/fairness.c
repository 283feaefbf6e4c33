/* SPDX-License-Identifier: MIT */

/* One client must not hold up another, or use up what another needs. */

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/isolation/users.h"

#define SMALL_HEAP "[Heap small]\nMaxSize=16M\n"

static const struct msg_alloc in_small = { .heap = "small", .flags = PROTO_NO_MAP };

static void sync_raw(struct raw *raw) {
        ASSERT_EQ(raw_call(raw, raw_request(raw, PACKET_SYNC, PROTO_TAG_MAX)), 0);
}

static void release_raw(struct raw *raw, uint64_t id) {
        struct packet *notice = raw_notice(raw, PACKET_RELEASE);

        wire_put(&notice->wire, msg_release, .buffer = id, .writable = true);
        ck_assert(raw_send_notice(raw, notice));
}

static void wait_for_room(struct raw *raw, uint16_t tag, size_t n, uint64_t size) {
        struct packet *packet = waiting_request(raw, PACKET_ALLOC, tag);

        wire_put(&packet->wire, msg_alloc, .heap = in_small.heap, .flags = in_small.flags);
        for (size_t i = 0; i < n; i++)
                wire_put(&packet->wire, msg_number, size);
        ck_assert(raw_send(raw, packet));
}

static void alloc_alike(shmc *c, size_t n, uint64_t size, const struct shmc_alloc_options *options,
                        shmc_buffer *ret[]) {
        uint64_t sizes[SHMC_BATCH_MAX];

        for (size_t i = 0; i < n; i++)
                sizes[i] = size;
        ASSERT_OK(shmc_alloc_many(c, n, sizes, options, ret));
}

static uint64_t count_driver_calls(const char *call) {
        const char *line = strstr(SIMCTL("calls").output, format("%s ", call));

        return line ? strtoull(line + strlen(call), NULL, 10) : 0;
}

TEST(cancelled_batches_count_until_the_keeper_has_cleared_them) {
        const struct msg_alloc zeroed = { .flags = PROTO_NO_MAP | PROTO_ZERO };
        struct daemon *d = DAEMON_START(.config = "[Limits]\nRequests=4\n", .split = true);
        struct raw *raw = raw_connect(d->socket);

        raw_alloc(raw, zeroed, 1);
        freeze(d->keeper_pid);
        for (uint16_t tag = 2; tag < 2 + 4; tag++) {
                struct msg_cancel cancel = { .tag = tag };
                struct packet *notice;

                ck_assert(raw_send(raw, alloc_request(raw, tag, zeroed, 64, 64)));
                cancel.sequence = raw->sequence;
                sync_raw(raw);
                notice = raw_notice(raw, PACKET_CANCEL);
                wire_record(&notice->wire, msg_cancel, &cancel);
                ck_assert(raw_send_notice(raw, notice));
                ASSERT_EQ(raw_next_result(raw), -ECANCELED);
        }
        ck_assert(raw_send(raw, alloc_request(raw, 1, zeroed, 64, 64)));
        ck_assert(raw_send(raw, raw_request(raw, PACKET_SYNC, 2)));
        ASSERT_EQ(raw_next_result(raw), -EDQUOT);
        ASSERT_CONTAINS(raw->result.text, "Requests=");
        ASSERT_EQ(raw_next_result(raw), 0);

        ASSERT_SYS(kill(d->keeper_pid, SIGCONT));
        WAIT_UNTIL(raw_call(raw, alloc_request(raw, 1, zeroed, 64, 64)) == 0);
        raw_close(raw);
}

TEST(batch_is_cleared_in_runs_that_spare_their_neighbours, .n_loops = 2) {
        enum {
                N_RUNS = 4,
                RUN_LENGTH = 15,
                N_HOLES = N_RUNS * RUN_LENGTH,
                SIZE = 1000
        };
        shmc *c = daemon_connect(DAEMON_START(.model = _i ? "910b" : NULL));
        const char *heap = _i ? "@ascend:6" : "@host";
        shmc_buffer *old[N_RUNS + N_HOLES], *zeroed[N_HOLES];
        uint64_t n_calls;

        alloc_alike(c, ARRAY_SIZE(old), SIZE, SHMC_OPTIONS(alloc, .heap = heap), old);
        for (size_t i = 0; i < ARRAY_SIZE(old); i++) {
                fill(old[i], 1);
                if (i % (RUN_LENGTH + 1) != RUN_LENGTH)
                        old[i] = shmc_release(old[i]);
        }

        n_calls = _i ? count_driver_calls("drvMemsetD8") : 0;
        alloc_alike(c, N_HOLES, SIZE,
                    SHMC_OPTIONS(alloc, .heap = heap, .flags = SHMC_NO_MAP | SHMC_ZERO), zeroed);
        if (_i)
                ASSERT_EQ(count_driver_calls("drvMemsetD8") - n_calls, N_RUNS);
        for (size_t i = 0; i < N_HOLES; i++) {
                shmc_buffer *b = IMPORT(c, EXPORT(zeroed[i]));

                ASSERT_FILLED(b, 0);
                shmc_release(b);
        }
        for (size_t i = RUN_LENGTH; i < ARRAY_SIZE(old); i += RUN_LENGTH + 1)
                ASSERT_FILLED(old[i], 1);
        shmc_release_many(ARRAY_SIZE(old), old);
        shmc_release_many(N_HOLES, zeroed);
        shmc_disconnect(c);
}

static int export_batch(struct raw *raw, uint64_t id, uint64_t flags, size_t n) {
        struct packet *packet = raw_request(raw, PACKET_EXPORT, 1);

        wire_put(&packet->wire, msg_export, .flags = flags);
        for (size_t i = 0; i < n; i++)
                wire_put(&packet->wire, msg_reference, id, !(flags & PROTO_READ_ONLY));
        return raw_call(raw, packet);
}

TEST(reader_cannot_use_up_a_buffers_tokens) {
        struct raw *reader;
        shmc_buffer *b;

        DAEMON_START(.config = TEAM_HEAP("team", "0644"));
        b = kept(ALLOC(connect_as(OWNER), 100, .heap = "team"));
        reader = raw_connect_as(STRANGER);
        raw_import(reader, EXPORT(b));
        for (size_t n = PROTO_BATCH_MAX; n > 0; n /= 2)
                while (export_batch(reader, shmc_buffer_id(b), PROTO_READ_ONLY, n) == 0)
                        ;
        ASSERT_EQ(reader->result.code, -E2BIG);
        EXPORT(b);
}

/* The kernel kills @pid at the moment that a reply arrives. */
static void kill_on_reply(struct raw *raw, pid_t pid) {
        ASSERT_SYS(fcntl(raw->stream.fd, F_SETOWN, pid));
        ASSERT_SYS(fcntl(raw->stream.fd, F_SETSIG, SIGKILL));
        ASSERT_SYS(fcntl(raw->stream.fd, F_SETFL, O_ASYNC | O_NONBLOCK));
}

/* The second time, the front end dies half way, and the next one has to finish the job. */
TEST(many_tokens_go_over_several_turns, .n_loops = 2) {
        struct daemon *d = DAEMON_START(.config = SMALL_HEAP, .split = true);
        struct raw *raw = raw_connect(d->socket);
        uint64_t id = raw_alloc(raw, in_small, 100).id;
        struct msg_status status;
        struct packet *import;
        struct msg_text token;
        shmc *c;

        for (int i = 0; i < 24; i++)
                ASSERT_EQ(export_batch(raw, id, 0, PROTO_BATCH_MAX), 0);
        ASSERT_EQ(export_batch(raw, id, 0, 1), 0);
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_text, &token), 0);

        daemon_freeze(d);
        release_raw(raw, id);
        ck_assert(raw_send(raw, raw_request(raw, PACKET_STATUS, 2)));
        import = raw_request(raw, PACKET_IMPORT, 3);
        wire_put(&import->wire, msg_import, .flags = PROTO_NO_MAP);
        wire_record(&import->wire, msg_text, &token);
        ck_assert(raw_send(raw, import));
        if (_i)
                kill_on_reply(raw, d->pid);
        daemon_thaw(d);

        ASSERT_EQ(raw_next_result(raw), 0);
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_status, &status), 0);
        ASSERT_EQ(status.n_buffers, 1);
        if (_i)
                daemon_restart(d, SIGKILL);
        else
                ASSERT_EQ(raw_next_result(raw), -ESTALE);

        c = daemon_connect(d);
        WAIT_UNTIL(daemon_status(c).n_buffers == 0);
        shmc_disconnect(c);
        raw_close(raw);
}

/* A used token is kept until the next request with its import's tag, which may come half way. */
TEST(buffer_goes_although_its_last_tokens_go_another_way) {
        const uint16_t last_tag = 13;
        struct daemon *d = DAEMON_START(.config = SMALL_HEAP);
        struct raw *raw = raw_connect(d->socket);
        uint64_t id = raw_alloc(raw, in_small, 100).id;
        struct wire burst = WIRE_WRITER;
        shmc *c = daemon_connect(d);

        for (uint16_t tag = 2; tag <= last_tag; tag++) {
                struct packet *import, *release;

                ASSERT_EQ(export_batch(raw, id, PROTO_ONCE, PROTO_BATCH_MAX), 0);
                import = raw_request(raw, PACKET_IMPORT, tag);
                release = raw_notice(raw, PACKET_RELEASE);
                wire_put(&import->wire, msg_import, .flags = PROTO_NO_MAP);
                for (struct msg_text token; wire_has_more(&raw->reply.payload);) {
                        ASSERT_EQ(wire_record(&raw->reply.payload, msg_text, &token), 0);
                        wire_record(&import->wire, msg_text, &token);
                        wire_put(&release->wire, msg_release, .buffer = id, .writable = true);
                }
                ASSERT_EQ(raw_call(raw, import), 0);
                ck_assert(raw_send_notice(raw, release));
        }
        sync_raw(raw);

        daemon_freeze(d);
        release_raw(raw, id);
        for (uint16_t tag = last_tag; tag >= 2; tag--)
                burst_add(&burst, raw_request(raw, PACKET_SYNC, tag));
        burst_send(raw, &burst);
        daemon_thaw(d);
        WAIT_UNTIL(daemon_status(c).n_buffers == 0);
        shmc_disconnect(c);
        raw_close(raw);
}

static struct packet *bloated_open(struct raw *raw, uint16_t tag) {
        struct packet *packet = waiting_request(raw, PACKET_SET_OPEN, tag);
        static uint8_t junk[100 * KIB];

        memset(junk, 0xff, sizeof(junk));
        wire_put(&packet->wire, msg_set_open, .name = "missing");
        wire_put(&packet->wire, msg_resume, .opened_with = "");
        wire_raw(&packet->wire, junk, sizeof(junk));
        return packet;
}

TEST(bytes_of_waiting_requests_count_against_a_limit) {
        struct daemon *d = DAEMON_START(.config = "[Limits]\nResults=1000\n");
        shmc *c = daemon_connect(d);

        /* The second round needs what the first has given back. */
        for (int round = 0; round < 2; round++) {
                struct raw *raw = raw_connect(d->socket);

                for (uint16_t tag = 1; tag <= 3; tag++)
                        ck_assert(raw_send(raw, bloated_open(raw, tag)));
                ck_assert(raw_send(raw, raw_request(raw, PACKET_SYNC, 4)));
                ASSERT_EQ(raw_next_result(raw), -EDQUOT);
                ASSERT_CONTAINS(raw->result.text, "Results=");
                ASSERT_EQ(raw->reply.header.tag, 3);
                raw_close(raw);
                WAIT_UNTIL(daemon_status(c).n_clients == 1);
        }
        shmc_disconnect(c);
}

/* Each revocation frees a buffer, and so wakes waiters for whom there is still no room. */
TEST(stream_of_wake_ups_starves_no_allocation) {
        static char tokens[SHMC_BATCH_MAX][SHMC_TOKEN_MAX];
        struct daemon *d = DAEMON_START(.config = SMALL_HEAP);
        struct raw *raw = raw_connect(d->socket), *waiting = raw_connect(d->socket);
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        struct wire burst = WIRE_WRITER;
        shmc *c = daemon_connect(d);
        size_t n_before = 0;

        raw_alloc(raw, in_small, 1);
        alloc_alike(c, SHMC_BATCH_MAX, 1, SHMC_OPTIONS(alloc, .heap = "small"), buffers);
        ASSERT_OK(shmc_export_many(SHMC_BATCH_MAX, buffers,
                                   SHMC_OPTIONS(export, .flags = SHMC_HOLD), tokens));
        shmc_release_many(SHMC_BATCH_MAX, buffers);
        ASSERT_OK(shmc_sync(c));
        for (uint16_t tag = 1; tag <= 3; tag++)
                wait_for_room(waiting, tag, 1, 16 * MIB);
        sync_raw(waiting);

        for (size_t i = 0; i < SHMC_BATCH_MAX; i++) {
                struct packet *revoke = raw_request(raw, PACKET_REVOKE, 1);

                wire_put(&revoke->wire, msg_text, tokens[i]);
                burst_add(&burst, revoke);
                if (i == 0)
                        burst_add(&burst, alloc_request(raw, 2, in_small, 1, 1));
        }
        daemon_freeze(d);
        burst_send(raw, &burst);
        daemon_thaw(d);
        for (; raw_next_result(raw) == 0 && raw->reply.header.tag == 1; n_before++)
                ;
        ASSERT_EQ(raw->result.code, 0);
        ck_assert_uint_lt(n_before, SHMC_BATCH_MAX * 3 / 4);
        raw_close(raw);
        raw_close(waiting);
        shmc_disconnect(c);
}

TEST(room_that_comes_free_during_a_round_goes_to_a_waiter) {
        struct daemon *d = DAEMON_START(.config = SMALL_HEAP);
        struct raw *raw = raw_connect(d->socket), *waiting = raw_connect(d->socket);
        uint64_t first = raw_alloc(raw, in_small, 64 * KIB).id;
        uint64_t second = raw_alloc(raw, in_small, 64 * KIB).id;

        while (raw_call(raw, alloc_request(raw, 1, in_small, 1, 64 * KIB)) == 0)
                ;
        for (uint16_t tag = 1; tag <= 500; tag++)
                wait_for_room(waiting, tag, 1, tag == 1 ? 128 * KIB : 16 * MIB);
        sync_raw(waiting);

        /* The notices in between take enough turns for the first waiter to have its try. */
        daemon_freeze(d);
        release_raw(raw, first);
        for (int i = 0; i < 150; i++)
                ck_assert(raw_send_notice(raw, raw_notice(raw, PACKET_RELEASE)));
        release_raw(raw, second);
        ck_assert(raw_send(raw, alloc_request(raw, 1, in_small, 1, 128 * KIB)));
        daemon_thaw(d);

        ASSERT_EQ(raw_next_result(raw), -EDQUOT);
        ASSERT_EQ(raw_next_result(waiting), 0);
        ASSERT_EQ(waiting->reply.header.tag, 1);
        raw_close(raw);
        raw_close(waiting);
}

TEST(one_user_cannot_take_all_descriptors) {
        const rlim_t limit = 256;
        struct daemon *d;
        struct raw *raw;

        ASSERT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, limit }));
        d = DAEMON_START();
        do {
                ck_assert_uint_lt(count_fds(d->pid), limit / 2);
                raw = raw_open(d->socket);
        } while (raw_hello(raw, RAW_VERSIONS, (struct msg_hello){}) == 0);
        ASSERT_EQ(raw->result.code, -EDQUOT);
        ASSERT_CONTAINS(raw->result.text, "Connections=");
}

TEST(default_limits_admit_a_full_batch_from_over_a_thousand_callers) {
        struct daemon *d = DAEMON_START(.config = SMALL_HEAP);
        struct raw *raws[2] = { raw_connect(d->socket), raw_connect(d->socket) };

        raw_alloc(raws[0], in_small, 16 * MIB);
        for (size_t i = 0; i < ARRAY_SIZE(raws); i++) {
                for (uint16_t tag = 2; tag < 2 + 520; tag++)
                        wait_for_room(raws[i], tag, PROTO_BATCH_MAX, 1);
                sync_raw(raws[i]); /* a refusal would come first */
        }
        raw_close(raws[1]);
        raw_close(raws[0]);
}

TEST(configured_heap_cannot_be_removed) {
        struct daemon *d = DAEMON_START(.config = SMALL_HEAP);
        shmc *c = daemon_connect(d);

        ASSERT_FAILS(shmc_heap_remove(c, "small"), -EBUSY, d->config_path);
        ASSERT_EQ(heap_info(c, "small").max_size, 16 * MIB);
        shmc_disconnect(c);
}

static int try_card(shmc *c) {
        shmc_buffer *b = NULL;
        int r = shmc_alloc(c, 1, SHMC_OPTIONS(alloc, .heap = "@ascend:6", .flags = SHMC_NO_MAP),
                           &b);

        shmc_release(b);
        return r;
}

TEST(device_node_admits_nobody_while_missing_and_is_read_on_reload) {
        const char *node = format("%s/node", test_folder());
        struct daemon *d =
                DAEMON_START(.model = "910b",
                             .config = format("[Device ascend:6]\nDeviceNode=%s\n", node));
        shmc *c = connect_as(STRANGER);

        ASSERT_FAILS(try_card(c), -EACCES, node);
        write_file(node, "");
        ASSERT_SYS(chmod(node, 0666));
        ASSERT_SYS(kill(d->pid, SIGHUP));
        WAIT_UNTIL(try_card(c) == 0);
        ASSERT_SYS(chmod(node, 0600));
        ASSERT_SYS(kill(d->pid, SIGHUP));
        WAIT_UNTIL(try_card(c) == -EACCES);
}

TEST(guessed_id_tells_nothing_about_a_heap, .n_loops = 2) {
        struct packet *packet;
        struct raw *raw;
        shmc_buffer *b;

        DAEMON_START(.config = TEAM_HEAP("secret", "0640"));
        b = kept(ALLOC(connect_as(OWNER), 100, .heap = "secret"));
        raw = raw_connect_as(STRANGER);
        packet = raw_request(raw, _i ? PACKET_DROP : PACKET_CHECK, 1);
        wire_put(&packet->wire, msg_number, shmc_buffer_id(b));
        ASSERT_EQ(raw_call(raw, packet), -EACCES);
        ck_assert_str_eq(raw->result.text,
                         format("buffer %" PRIu64 " is in a heap that does not admit user %u",
                                shmc_buffer_id(b), STRANGER.uid));
}

static const struct msg_alloc on_card = { .heap = "@ascend:6", .flags = PROTO_NO_MAP };

static void ask_for_a_mapping(struct child *parent, void *argument) {
        struct raw *raw = raw_connect(getenv("SHMD_SOCKET"));

        ck_assert(raw_send(raw, map_request(raw, 2, raw_alloc(raw, on_card, 1).id, true)));
        sync_raw(raw);
        meet(parent);
        linger();
}

/* Its pid may be a stranger's by then. */
TEST(client_that_dies_in_the_queue_is_not_whitelisted) {
        static const char call[] = "halMemSetPidToShareableHandle";
        struct raw *raw = raw_connect(DAEMON_START(.model = "910b")->socket);
        uint64_t first = raw_alloc(raw, on_card, 1).id, last = raw_alloc(raw, on_card, 9 * MIB).id;
        uint64_t n_calls = count_driver_calls(call);
        struct child *child;

        ASSERT_EQ(SIMCTL("stall", format("%s:once", call)).status, 0);
        ck_assert(raw_send(raw, map_request(raw, 2, first, true)));
        ASSERT_EQ(SIMCTL("wait-stalled", call).status, 0);
        child = child_start(ask_for_a_mapping, NULL);
        meet(child);
        child_kill(child);

        SIMCTL("lift");
        ASSERT_EQ(raw_next_result(raw), 0);
        ASSERT_EQ(raw_call(raw, map_request(raw, 2, last, true)), 0);
        ASSERT_EQ(count_driver_calls(call) - n_calls, 2);
        raw_close(raw);
}
