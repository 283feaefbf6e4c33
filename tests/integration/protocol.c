/* SPDX-License-Identifier: MIT */

/* Clients that stall, flood, vanish or talk nonsense, while an ordinary one is served. */

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

struct scene {
        struct daemon *d;
        shmc *bystander;
        shmc_buffer *b;
        size_t n_daemon_fds;
};

static void assert_bystander_is_served(const struct scene *scene) {
        shmc *newcomer = daemon_connect(scene->d);

        shmc_release(IMPORT(newcomer, EXPORT(scene->b)));
        shmc_disconnect(newcomer);
        ASSERT_FILLED(scene->b, 1);
}

static void assert_nothing_is_left(void *argument) {
        struct scene *scene = argument;

        WAIT_UNTIL(daemon_status(scene->bystander).n_clients == 1);
        WAIT_UNTIL(daemon_status(scene->bystander).n_buffers == 1);
        WAIT_UNTIL(count_fds(scene->d->pid) <= scene->n_daemon_fds);
        assert_bystander_is_served(scene);
        shmc_release(scene->b);
        shmc_disconnect(scene->bystander);
}

static const struct scene *set_scene(void) {
        struct scene *scene = test_alloc(sizeof(*scene));

        scene->d = DAEMON_START(.config = "[Heap small]\nMaxSize=16M\n");
        scene->bystander = daemon_connect(scene->d);
        scene->b = ALLOC(scene->bystander, 100);
        fill(scene->b, 1);
        ASSERT_OK(shmc_sync(scene->bystander));
        scene->n_daemon_fds = count_fds(scene->d->pid);
        test_defer(assert_nothing_is_left, scene);
        return scene;
}

static struct packet *alloc_request(struct raw *raw, uint16_t tag, uint64_t size,
                                    struct msg_alloc alloc) {
        struct packet *packet = raw_request(raw, PACKET_ALLOC, tag);

        wire_record(&packet->wire, msg_alloc, &alloc);
        wire_put(&packet->wire, msg_number, .value = size);
        ASSERT_EQ(packet_seal(packet), 0);
        return packet;
}

static void assert_hangs_up(struct raw *raw) {
        while (raw_receive(raw))
                ;
        raw_close(raw);
}

TEST(client_that_stalls_mid_packet_delays_nobody) {
        const struct scene *scene = set_scene();
        struct raw *silent = raw_open(scene->d->socket), *halting = raw_open(scene->d->socket);
        struct raw *raw = raw_connect(scene->d->socket);
        CLEANUP(packet_freep)
        struct packet *packet = alloc_request(raw, 7, 100, (struct msg_alloc){});

        ck_assert(raw_send_bytes(halting, "\0\0\0", 3));
        for (size_t i = 0; i < packet->wire.position; i++) {
                ck_assert(raw_send_bytes(raw, packet->wire.data + i, 1));
                if (i % 4 == 0)
                        assert_bystander_is_served(scene);
        }
        ck_assert(raw_receive(raw));
        ASSERT_EQ(raw->reply.header.tag, 7);
        ASSERT_EQ(heap_info(scene->bystander, NULL).n_buffers, 2);
        raw_close(silent);
        raw_close(halting);
        raw_close(raw);
}

static void flood(struct child *parent, void *argument) {
        struct raw *raw = raw_connect(getenv("SHMD_SOCKET"));
        bool reads = *(int *)argument;
        uint8_t pings[8192] = {}, replies[sizeof(pings)];

        for (size_t at = 0; at < sizeof(pings); at += PACKET_HEADER_SIZE)
                pings[at + 2] = PACKET_PING;
        ck_assert(raw_send_bytes(raw, pings, sizeof(pings)));
        tell(parent, "flooding");
        for (size_t at = 0;;) {
                struct pollfd entry = { raw->stream.fd, reads ? POLLIN | POLLOUT : POLLOUT, 0 };
                ssize_t n;

                poll(&entry, 1, -1);
                n = send(entry.fd, pings + at, sizeof(pings) - at, MSG_NOSIGNAL);
                if (n < 0 && errno != EAGAIN)
                        linger(); /* the daemon may drop such a client */
                at = n < 0 ? at : (at + (size_t)n) % sizeof(pings);
                while (reads && read(entry.fd, replies, sizeof(replies)) > 0)
                        ;
        }
}

/* Without reading the replies, and with. */
TEST(client_that_floods_delays_nobody, .n_loops = 2) {
        const struct scene *scene = set_scene();
        struct child *child = child_start(flood, &_i);

        hear(child);
        for (int round = 0; round < 20; round++)
                assert_bystander_is_served(scene);
        child_kill(child);
}

TEST(client_that_vanishes_mid_request_leaves_nothing) {
        const struct scene *scene = set_scene();

        for (uint16_t n_requests = 1; n_requests <= 40; n_requests++) {
                struct raw *raw = raw_connect(scene->d->socket);

                for (uint16_t tag = 1; tag <= n_requests; tag++)
                        ck_assert(raw_send(
                                raw,
                                alloc_request(raw, tag, 100,
                                              (struct msg_alloc){ .heap = "small",
                                                                  .flags = tag % 2 ? PROTO_DEDICATED
                                                                                   : 0 })));
                if (n_requests % 2 == 0)
                        ck_assert(raw_receive(raw));
                raw_close(raw);
        }
        shmc_release(
                ALLOC(scene->bystander, 16 * MIB, .heap = "small", .wait_usec = PATIENCE_USEC));
}

static void wait_for_room(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        tell(parent, "asking");
        ALLOC(c, 16 * MIB, .heap = "small", .wait_usec = SHMC_FOREVER);
        ck_abort_msg("there was no room");
}

TEST(waiter_that_dies_gets_nothing) {
        const struct scene *scene = set_scene();
        shmc_buffer *b = ALLOC(scene->bystander, 16 * MIB, .heap = "small");
        struct child *child = child_start(wait_for_room, NULL);

        hear(child);
        wait_until_asleep(child->pid);
        child_kill(child);
        shmc_release(b);
        WAIT_UNTIL(heap_info(scene->bystander, "small").reserved == 0);
}

TEST(stream_that_cannot_be_followed_is_closed) {
        static const char stranger[] = "GET / HTTP/1.1\r\n\r\n";
        static const uint8_t too_long[] = { 1, 0, 2, 0, 1, 0, 0x10, 0 };
        const struct scene *scene = set_scene();
        struct raw *raw = raw_open(scene->d->socket);

        raw_send_bytes(raw, stranger, strlen(stranger));
        assert_hangs_up(raw);

        raw = raw_open(scene->d->socket); /* no hello */
        raw_send(raw, alloc_request(raw, 1, 100, (struct msg_alloc){}));
        assert_hangs_up(raw);

        raw = raw_connect(scene->d->socket);
        raw_send_bytes(raw, too_long, sizeof(too_long));
        assert_hangs_up(raw);
}

TEST(versions_are_agreed_on) {
        const struct scene *scene = set_scene();
        struct raw *newer = raw_open(scene->d->socket), *too_new = raw_open(scene->d->socket);
        struct raw *foreign = raw_open(scene->d->socket);
        struct msg_hello hello = {};

        ASSERT_EQ(raw_hello(newer, (struct msg_versions){ PROTO_MAGIC, 1, 1000 }, hello), 0);
        ck_assert_int_lt(raw_hello(too_new, (struct msg_versions){ PROTO_MAGIC, 999, 1000 }, hello),
                         0);
        ASSERT_CONTAINS(too_new->result.text ?: "", "version");
        ck_assert_int_lt(raw_hello(foreign, (struct msg_versions){ 1, 1, 1 }, hello), 0);
        raw_close(newer);
        raw_close(too_new);
        raw_close(foreign);
}

/* The library never sends these, so only here does the daemon check them itself. */
TEST(wrong_request_gets_an_error_and_the_connection_goes_on) {
        static const struct {
                struct msg_alloc alloc;
                const char *words;
        } wrong[] = {
                { { .alignment = 3 }, "alignment" }, { { .alignment = 4 * MIB }, "alignment" },
                { { .flags = PROTO_HOLD }, "flag" }, { { .flags = PROTO_PACKED }, "flag" },
                { { .label = "a\nb" }, "label" },    { { .heap = "a/b" }, "heap" },
        };
        const struct scene *scene = set_scene();
        struct raw *raw = raw_connect(scene->d->socket);
        struct packet *packet;

        for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
                ASSERT_EQ(raw_call(raw, alloc_request(raw, 1, 1, wrong[i].alloc)), -EINVAL);
                ASSERT_CONTAINS(raw->result.text, wrong[i].words);
        }
        ck_assert_int_lt(raw_call(raw, raw_request(raw, PACKET_TYPE(60, 1000), 2)), 0);
        ASSERT_CONTAINS(raw->result.text, "1000");
        ck_assert_int_lt(raw_call(raw, raw_request(raw, PACKET_ALLOC, 3)), 0);

        packet = alloc_request(raw, 4, 1, (struct msg_alloc){});
        for (int i = 0; i < PROTO_BATCH_MAX; i++)
                wire_put(&packet->wire, msg_number, .value = 1);
        ASSERT_EQ(raw_call(raw, packet), -E2BIG);

        packet = raw_request(raw, PACKET_EXPORT, 5);
        wire_put(&packet->wire, msg_export, .flags = PROTO_HOLD);
        wire_put(&packet->wire, msg_reference, .buffer = shmc_buffer_id(scene->b),
                 .writable = true);
        ck_assert_int_lt(raw_call(raw, packet), 0);

        packet = raw_notice(raw, PACKET_RELEASE);
        wire_put(&packet->wire, msg_release, .buffer = shmc_buffer_id(scene->b), .writable = true);
        raw_send_notice(raw, packet);
        raw_call(raw, raw_request(raw, PACKET_SYNC, 6)); /* answered or dropped, but seen */
        raw_close(raw);
}

static bool kernel_can_refuse_fds(void) {
        CLEANUP_CLOSE int fd = ASSERT_SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));

        return setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &(int){ 0 }, sizeof(int)) == 0;
}

/* For this process and all that it starts, SO_PASSRIGHTS is unknown, as before Linux 6.16. */
static void act_as_older_kernel(void) {
        const uint32_t low_half = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0;
        struct sock_filter filter[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setsockopt, 0, 3),
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                         offsetof(struct seccomp_data, args[2]) + low_half),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SO_PASSRIGHTS, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOPROTOOPT),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };

        ASSERT_SYS(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
              &(struct sock_fprog){ ARRAY_SIZE(filter), filter });
        if (kernel_can_refuse_fds())
                test_skip("seccomp filters do not work here");
}

/* Sends the only writing end of a pipe along. Returns the other end, or a negative errno. */
static int send_with_pipe(int fd, struct packet *packet) {
        struct stream stream;
        int ends[2], r;

        ASSERT_SYS(pipe2(ends, O_CLOEXEC));
        ASSERT_EQ(packet_add_fd(packet, ends[1]), 0);
        ASSERT_EQ(packet_seal(packet), 0);
        close(ends[1]);
        stream_init(&stream, ASSERT_SYS(fcntl(fd, F_DUPFD_CLOEXEC, 0)), false);
        stream_queue(&stream, packet);
        r = stream_flush(&stream, 1);
        stream_deinit(&stream);
        if (r < 0)
                close(ends[0]);
        return r < 0 ? r : ends[0];
}

static void assert_pipe_gets_closed(int reading_end) {
        ASSERT(reading_end >= 0, "cannot send a descriptor: %s", errno_name(reading_end));
        wait_for_fd(reading_end, POLLIN);
        ASSERT_EQ(read(reading_end, &(char){ 0 }, 1), 0);
        close(reading_end);
}

TEST(unasked_descriptor_is_refused_or_closed, .n_loops = 2) {
        int on_connection, on_lifeline;
        struct raw *raw;

        if (_i)
                act_as_older_kernel();
        raw = raw_connect(set_scene()->d->socket);
        on_connection = send_with_pipe(raw->stream.fd, raw_request(raw, PACKET_SYNC, 1));
        on_lifeline = send_with_pipe(raw->lifeline, raw_notice(raw, PACKET_RELEASE));
        if (kernel_can_refuse_fds()) {
                ASSERT_EQ(on_connection, -EPERM);
                ASSERT_EQ(on_lifeline, -EPERM);
                raw->n_notices--;
        } else {
                assert_pipe_gets_closed(on_connection);
                assert_pipe_gets_closed(on_lifeline);
                ck_assert(raw_receive(raw));
        }
        ASSERT_EQ(raw_call(raw, raw_request(raw, PACKET_SYNC, 2)), 0);
        raw_close(raw);
}

/* A close can block, and nothing restarts the keeper. It has a copy of each lifeline, and of a
 * connection that is joining. Here it is stopped, so only the front end can close the pipe. */
TEST(unread_descriptor_is_never_left_to_the_keeper, .n_loops = 2) {
        struct daemon *d;
        struct raw *raw;
        int reading_end;
        shmc *c;

        act_as_older_kernel();
        d = DAEMON_START(.split = true);
        c = daemon_connect(d);
        raw = _i ? raw_open(d->socket) : raw_connect(d->socket);
        freeze(d->keeper_pid);
        if (_i) {
                struct packet *hello = proto_greeting(PROTO_MAGIC, PROTO_VERSION, 1, NULL);

                wire_put(&hello->wire, msg_hello, .name = "raw");
                ck_assert(raw_send(raw, hello));
                WAIT_UNTIL(daemon_status(c).n_clients == 2);
        }

        daemon_freeze(d);
        /* The front end takes an empty message for the lifeline's end. */
        for (int i = 0; !_i && i < 3; i++)
                ASSERT_SYS(send(raw->lifeline, "", 0, 0));
        reading_end = send_with_pipe(_i ? raw->stream.fd : raw->lifeline,
                                     raw_notice(raw, PACKET_RELEASE));
        raw_close(raw);
        daemon_thaw(d);
        assert_pipe_gets_closed(reading_end);

        ASSERT_SYS(kill(d->keeper_pid, SIGCONT));
        WAIT_UNTIL(daemon_status(c).n_clients == 1);
        shmc_disconnect(c);
}

TEST(random_packets_harm_nobody) {
        const struct scene *scene = set_scene();
        uint64_t seed = test_seed(4);

        for (int round = 0; round < 300; round++) {
                struct raw *raw = raw_connect(scene->d->socket);
                uint16_t type = PACKET_TYPE(random_below(&seed, 6), random_below(&seed, 5));
                struct packet *packet =
                        round % 4 ? raw_request(raw, type, 1) : raw_notice(raw, type);

                for (uint64_t n = random_below(&seed, 4); n > 0; n--) {
                        size_t mark = wire_record_open(&packet->wire);

                        for (uint64_t size = random_below(&seed, 48); size > 0; size--) {
                                uint8_t byte =
                                        random_below(&seed, 8) ? 0 : random_below(&seed, 256);

                                wire_raw(&packet->wire, &byte, 1);
                        }
                        wire_record_close(&packet->wire, mark);
                }
                if (round % 4 == 0) {
                        raw_send_notice(raw, packet);
                        packet = raw_request(raw, PACKET_SYNC, 1);
                }
                raw_send(raw, packet);
                raw_receive(raw); /* an answer or a hang-up, but never silence */
                raw_close(raw);
        }
}
