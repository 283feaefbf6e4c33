/* SPDX-License-Identifier: MIT */

/* The daemon's descriptors: having enough, running out, and being sent more. */

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "tests/isolation/users.h"

static struct rlimit get_limit(pid_t pid) {
        struct rlimit limit;

        ASSERT_SYS(prlimit(pid, RLIMIT_NOFILE, NULL, &limit));
        return limit;
}

static void set_limit(pid_t pid, rlim_t soft) {
        ASSERT_SYS(prlimit(pid, RLIMIT_NOFILE, &(struct rlimit){ soft, get_limit(pid).rlim_max },
                           NULL));
}

TEST(both_roles_raise_their_limit, .n_loops = 2) {
        struct daemon *d = DAEMON_NEW(.split = _i);

        set_limit(0, 64);
        daemon_start(d);
        ASSERT_EQ(get_limit(d->pid).rlim_cur, get_limit(0).rlim_max);
        ASSERT_EQ(get_limit(daemon_keeper_pid(d)).rlim_cur, get_limit(0).rlim_max);
}

TEST(connection_waits_for_a_descriptor_and_the_daemon_sleeps) {
        struct daemon *d = DAEMON_START();
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, 100);
        struct raw *newcomer;

        set_limit(d->pid, 3);
        newcomer = raw_open(d->socket);
        daemon_wait_for_log(d, "RLIMIT_NOFILE is 3");
        /* One that kept trying would never block, since the socket stays readable. */
        for (int i = 0; i < 10; i++) {
                shmc_release(ALLOC(c, 100));
                wait_until_asleep(d->pid);
        }
        ASSERT_ALLOC_FAILS(c, 100, -EMFILE, "RLIMIT_NOFILE", .flags = SHMC_DEDICATED);

        set_limit(d->pid, get_limit(0).rlim_cur);
        ASSERT_EQ(raw_hello(newcomer, RAW_VERSIONS, (struct msg_hello){}), 0);
        ASSERT_EQ(count_occurrences(daemon_log(d), "have to wait"), 1);
        raw_close(newcomer);
        shmc_release(b);
        shmc_disconnect(c);
}

/* The limit bounds the numbers, not the count, so the gaps between open ones are room too. */
static void leave_room_for(pid_t pid, size_t n) {
        int fd = 0;

        for (struct stat status; n > 0; fd++)
                n -= lstat(format("/proc/%d/fd/%d", pid, fd), &status) < 0;
        set_limit(pid, (rlim_t)fd);
}

/* Each further descriptor takes a new connection one step further, in either role. */
TEST(running_out_halfway_through_a_greeting_leaks_nothing, .n_loops = 2) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *first = daemon_connect(d), *c = NULL;
        pid_t pid = _i ? d->keeper_pid : d->pid;
        size_t n_fds, spare = 1;

        /* The greeting and the search for drivers are over, so the count is steady. */
        device_info(first, "ascend:0");
        device_info(first, "cuda:0");
        wait_until_asleep(pid);
        n_fds = count_fds(pid);
        for (;; spare++) {
                leave_room_for(pid, spare);
                if (shmc_connect(NULL, &c) >= 0)
                        break;
                ASSERT_CONTAINS(shmc_last_error(), "RLIMIT_NOFILE");
                ASSERT(spare < 16, "it is never enough");
                WAIT_UNTIL(count_fds(pid) == n_fds);
        }
        ASSERT(spare > 1, "it never ran out");
        set_limit(pid, get_limit(0).rlim_cur);
        WAIT_UNTIL(count_clients(c) == 2);
        shmc_disconnect(c);
        shmc_disconnect(first);
}

#define LOW_LIMIT 256

static struct daemon *start_with_low_limit(void) {
        struct daemon *d = DAEMON_NEW(.split = true, .config = "[Daemon]\nAdminGroup=61200\n");
        const char *script = format("%s/confined", test_folder());

        test_needs_root();
        write_file(script,
                   format("#!/bin/sh\nulimit -n %d && exec '%s' \"$@\"\n", LOW_LIMIT, d->program));
        ASSERT_SYS(chmod(script, 0755));
        d->program = script;
        return daemon_start(d);
}

enum hoard {
        HOARD_CLIENTS,
        HOARD_SILENT_SOCKETS,
        HOARD_LIFELINES,
        HOARD_SEGMENTS,
        N_HOARDS
};

static void close_raw(void *raw) {
        raw_close(raw);
}

/* Returns whether the user got one more. */
static bool hoard(const struct daemon *d, struct identity user, enum hoard what) {
        const struct msg_alloc own = { .flags = PROTO_DEDICATED | PROTO_NO_MAP };
        struct raw *raw = AS(user, raw_open(d->socket));

        test_defer(close_raw, raw);
        if (what == HOARD_SILENT_SOCKETS)
                return true;
        if (raw_hello(raw, RAW_VERSIONS, (struct msg_hello){}) < 0) {
                raw_close(raw);
                return false;
        }
        if (what == HOARD_LIFELINES)
                closep(&raw->stream.fd);
        while (what == HOARD_SEGMENTS && raw_call(raw, alloc_request(raw, 1, own, 1, 1)) == 0)
                ;
        return true;
}

TEST(users_leave_descriptors_for_administrators_and_earlier_clients, .n_loops = N_HOARDS) {
        struct daemon *d = start_with_low_limit();
        shmc *early = connect_as(OWNER), *none = NULL;
        shmc_buffer *b = kept(ALLOC(early, 100));

        for (uid_t uid = 62000; uid < 62012; uid++)
                for (int i = 0; i < 20 && hoard(d, (struct identity){ .uid = uid }, _i); i++)
                        ;
        ASSERT_FAILS(AS(STRANGER, shmc_connect(NULL, &none)), -EMFILE, "administrators");
        ck_assert(daemon_status(connect_as(OPERATOR)).is_administrator);
        ck_assert(daemon_status(connect_as((struct identity){})).is_administrator);
        if (_i != HOARD_SEGMENTS)
                shmc_release(ALLOC(early, 100, .flags = SHMC_DEDICATED));

        daemon_restart(d, SIGKILL);
        for (int i = 0; i < 20 && hoard(d, STRANGER, HOARD_CLIENTS); i++)
                ;
        ASSERT_OK(AS(OWNER, shmc_sync(early)));
        shmc_release(IMPORT(early, EXPORT(b), .flags = SHMC_READ_ONLY));
}

/* Returns the refusal that ends it. */
static int hoard_watches(struct raw *raw) {
        for (uint64_t id = 1;; id++) {
                struct packet *request = raw_request(raw, PACKET_SET_WATCH, 1);
                int r;

                wire_put(&request->wire, msg_watch, .id = id, .heap = "heap", .name = "net");
                r = raw_call(raw, request);
                if (r < 0)
                        return r;
        }
}

TEST(watches_cannot_take_all_descriptors) {
        struct daemon *d = start_with_low_limit();
        struct raw *raws[12];
        const size_t last = ARRAY_SIZE(raws) - 1;

        for (size_t i = 0; i <= last; i++)
                raws[i] = raw_connect_as((struct identity){ .uid = 62000 + i });
        ASSERT_EQ(hoard_watches(raws[0]), -EDQUOT);
        for (size_t i = 1; i < last; i++)
                hoard_watches(raws[i]);
        ASSERT_EQ(hoard_watches(raws[last]), -EMFILE);

        daemon_restart(d, SIGKILL);
        kept(ALLOC(connect_as(OPERATOR), 100));
}

static int match_client(const struct msg_client *row, void *raw) {
        return row->id == ((struct raw *)raw)->welcome.session && row->connected ? -EISCONN : 0;
}

/* Those that are sent count against the limit as well as those that wait to be. */
TEST(unread_replies_cannot_take_all_descriptors) {
        struct daemon *d = start_with_low_limit();
        shmc *root = connect_as((struct identity){});

        for (uid_t uid = 62000; uid < 62003; uid++) {
                struct raw *raw = raw_connect_as((struct identity){ .uid = uid });
                uint64_t id = raw_alloc(raw, (struct msg_alloc){ .flags = PROTO_NO_MAP }, 1).id;

                /* All are asked of the keeper before it answers, so each brings a descriptor. */
                freeze(d->keeper_pid);
                for (uint16_t tag = 2; tag < 600; tag++)
                        ck_assert(raw_send(raw, map_request(raw, tag, id, true)));
                ASSERT_EQ(raw_call(raw, raw_request(raw, PACKET_SYNC, 1)), 0);
                ASSERT_SYS(kill(d->keeper_pid, SIGCONT));
                WAIT_UNTIL(inspect_clients(root, match_client, raw) >= 0);
        }
        kept(ALLOC(connect_as(OWNER), 100, .flags = SHMC_DEDICATED));
        ck_assert_uint_le(count_fds(d->pid), LOW_LIMIT / 2);
}

/* Each handle that comes with a new segment takes a second descriptor in the keeper. */
TEST(burst_of_new_segments_brings_few_handles) {
        struct daemon *d = start_with_low_limit();
        struct raw *raw = raw_connect_as(OWNER);
        unsigned n_segments = LOW_LIMIT / 4, n_grants = 0;

        raw_alloc(raw, (struct msg_alloc){ .flags = PROTO_NO_MAP }, 1);
        freeze(d->keeper_pid);
        for (unsigned i = 0; i < n_segments; i++) {
                struct packet *request = raw_request(raw, PACKET_ALLOC, (uint16_t)(i + 2));

                wire_put(&request->wire, msg_alloc, .flags = PROTO_DEDICATED);
                wire_put(&request->wire, msg_number, 1);
                ck_assert(raw_send(raw, request));
        }
        ASSERT_EQ(raw_call(raw, raw_request(raw, PACKET_SYNC, 1)), 0);
        ASSERT_SYS(kill(d->keeper_pid, SIGCONT));

        for (unsigned i = 0; i < n_segments; i++) {
                struct msg_grant grant;

                ASSERT_EQ(raw_next_result(raw), 0);
                ASSERT_EQ(wire_record(&raw->reply.payload, msg_grant, &grant), 0);
                n_grants += grant.segment != 0;
        }
        ck_assert_uint_gt(n_grants, 0);
        ck_assert_uint_le(n_grants, LOW_LIMIT / 16);
}

#define N_COPIES 200

/* Sends the first @size bytes of @packet, and many copies of @fd with them. Returns false if
 * the kernel refuses, as the daemon asks it to from Linux 6.16. */
static bool send_with_copies(int socket, struct packet *packet, size_t size, int fd) {
        union {
                struct cmsghdr header;
                uint8_t bytes[CMSG_SPACE(N_COPIES * sizeof(int))];
        } control = { .header = { .cmsg_len = CMSG_LEN(N_COPIES * sizeof(int)),
                                  .cmsg_level = SOL_SOCKET,
                                  .cmsg_type = SCM_RIGHTS } };
        struct iovec vector = { packet->wire.data, min_u64(size, packet->wire.position) };
        ssize_t n;

        ASSERT_EQ(packet_seal(packet), 0);
        for (size_t i = 0; i < N_COPIES; i++)
                memcpy(control.bytes + CMSG_LEN(i * sizeof(fd)), &fd, sizeof(fd));
        n = sendmsg(socket,
                    &(struct msghdr){ .msg_iov = &vector,
                                      .msg_iovlen = 1,
                                      .msg_control = &control,
                                      .msg_controllen = sizeof(control) },
                    0);
        ASSERT(n > 0 || errno == EPERM, "sendmsg: %s", strerror(errno));
        packet_free(packet);
        return n > 0;
}

/* With half a greeting, a request, half a request, and a notice. */
TEST(descriptors_that_nobody_asked_for_are_closed, .n_loops = 4) {
        struct daemon *d = DAEMON_START();
        struct raw *raw = _i == 0 ? raw_open(d->socket) : raw_connect(d->socket);
        struct packet *packet =
                _i == 3 ? raw_notice(raw, PACKET_RELEASE) : raw_request(raw, PACKET_SYNC, 1);
        int pipe_fds[2];
        bool was_sent;
        char byte;

        ASSERT_SYS(pipe2(pipe_fds, O_CLOEXEC));
        was_sent = send_with_copies(_i == 3 ? raw->lifeline : raw->stream.fd, packet,
                                    _i % 2 ? SIZE_MAX : 4, pipe_fds[1]);
        close(pipe_fds[1]);
        wait_for_fd(pipe_fds[0], POLLIN);
        ASSERT_EQ(read(pipe_fds[0], &byte, 1), 0);
        close(pipe_fds[0]);

        if (was_sent && _i == 1)
                ASSERT_EQ(raw_next_result(raw), 0);
        if (was_sent && _i % 2)
                raw_alloc(raw, (struct msg_alloc){}, 1);
        raw_close(raw);
}
