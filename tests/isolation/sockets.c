/* SPDX-License-Identifier: MIT */

/* Who may be at the other end of the keeper's socket, and of an abstract name. */

#include <signal.h>
#include <sys/stat.h>

#include "base/socket.h"
#include "daemon/keeper/protocol.h"
#include "tests/isolation/users.h"

/* Greets as a front end would. */
static void assert_keeper_refuses(struct identity identity, const char *path, int code) {
        struct raw *raw = AS(identity, raw_open(path));
        struct error error;

        raw_send(raw, proto_greeting(KEEPER_MAGIC, KEEPER_VERSION, 1, NULL));
        ASSERT(raw_receive(raw), "the keeper has hung up without a word");
        ASSERT_EQ(proto_check_greeting(&raw->reply, KEEPER_MAGIC, KEEPER_VERSION, "", &error), 0);
        ASSERT_EQ(proto_read_result(&raw->reply.payload, &error), code);
        ASSERT_EQ(raw->reply.fds.n_fds, 0);
        ASSERT(!raw_receive(raw), "the keeper goes on talking");
        raw_close(raw);
}

TEST(only_the_front_end_attaches_to_the_keeper) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *root = connect_as((struct identity){});
        shmc_buffer *b = kept(ALLOC(root, 100));
        struct socket_address address;
        struct error error;

        fill(b, 1);
        ASSERT_EQ(socket_address_parse(d->keeper_socket, &address, &error), 0);
        ASSERT_EQ(AS(STRANGER, socket_connect(&address)), -EACCES);
        assert_keeper_refuses((struct identity){}, d->keeper_socket, -EBUSY);

        /* Not even if the file lets it in and the place is free. */
        ASSERT_SYS(chmod(d->keeper_socket, 0666));
        daemon_end_front(d, SIGKILL);
        assert_keeper_refuses(STRANGER, d->keeper_socket, -EACCES);
        daemon_start(d);
        ASSERT_FILLED(kept(IMPORT(root, EXPORT(b))), 1);
}

TEST(front_end_distrusts_another_users_keeper) {
        struct daemon *theirs = DAEMON_START(.split = true, .identity = STRANGER);
        struct outcome outcome;

        daemon_end_front(theirs, SIGTERM);
        outcome = RUN(build_path("daemon/shmd"), format("--socket=%s/own.sock", test_folder()),
                      format("--config=%s", theirs->config_path),
                      format("--attach=%s", theirs->keeper_socket));
        ASSERT_EQ(outcome.status, 1);
        ASSERT_CONTAINS(outcome.output, "runs as user 61004");
}

TEST(connections_that_have_hung_up_are_not_taken_in) {
        struct daemon *d = DAEMON_START(.config = "[Limits]\nConnections=2\n");
        struct raw *last;

        daemon_freeze(d);
        for (int i = 0; i < 100; i++)
                raw_close(raw_open(d->socket));
        last = raw_open(d->socket);
        daemon_thaw(d);
        ASSERT_EQ(raw_hello(last, RAW_VERSIONS, (struct msg_hello){ .name = "last" }), 0);
        ASSERT(!strstr(daemon_log(d), "Closed a connection"), "%s", daemon_log(d));
        raw_close(last);
}

static int try_connecting(struct identity identity) {
        shmc *c = NULL;
        int r = AS(identity, shmc_connect(NULL, &c));

        shmc_disconnect(c);
        return r;
}

TEST(abstract_name_is_trusted_only_if_root_or_oneself_holds_it) {
        const char *name = format("@%s", test_folder());
        struct daemon *d = DAEMON_START(.socket = name, .split = true);
        shmc *c = connect_as((struct identity){});

        ASSERT_OK(try_connecting(OWNER));
        daemon_stop(d);

        DAEMON_START(.socket = name, .identity = STRANGER);
        ASSERT_OK(try_connecting(STRANGER));
        ASSERT_FAILS(try_connecting(OWNER), -EACCES, "served by user 61004");
        ASSERT_FAILS(try_connecting((struct identity){}), -EACCES, "served by user 61004");
        /* Nor does a client that reconnects fall for whoever took the name meanwhile. */
        ASSERT_FAILS(shmc_sync(c), -EACCES, "served by user 61004");

        DAEMON_START(.identity = STRANGER);
        ASSERT_OK(try_connecting(OWNER));
}
