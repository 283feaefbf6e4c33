/* SPDX-License-Identifier: MIT */

/* Opens and resumes sessions, and takes their notices and requests in the order they were sent. */

#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/account.h"
#include "base/socket.h"
#include "base/text.h"
#include "daemon/common/process.h"
#include "daemon/front/client.h"
#include "daemon/front/descriptors.h"
#include "daemon/front/dispatch.h"
#include "daemon/front/handlers.h"
#include "daemon/front/lock-file.h"
#include "daemon/front/watches.h"
#include "daemon/model/channel.h"
#include "daemon/model/lifecycle.h"

struct client *client_free(struct client *client) {
        if (!client)
                return NULL;
        client->session->front = NULL;
        loop_unwatch(client->server->loop, &client->lifeline_watch);
        loop_unwatch(client->server->loop, &client->exit_watch);
        closep(&client->lifeline);
        closep(&client->pidfd);
        closep(&client->far_end);
        free(client);
        return NULL;
}

static void log_leftovers(struct server *server, struct session *session) {
        struct log_subject subject = session_log_subject(session, MESSAGE_CLIENT_GONE);
        const struct hold *first = TREE_FROM(&session->holds, 0, struct hold);
        size_t n = session->holds.n_nodes;

        if (!first)
                return;
        subject.heap = first->buffer->segment->heap->name;
        subject.device = first->buffer->segment->heap->device->name;
        subject.buffer = first->node.key;
        server_log(server, session->user, LOG_INFO, &subject,
                   "Client %s (pid %" PRIu32 ", user %s) ended while holding %zu buffer%s (%s), "
                   "the oldest in heap %s; releasing %s.",
                   session->name, session->identity.pid,
                   UID_TEXT(&server->model, session->identity.uid), n, plural(n),
                   SIZE_TEXT(session->n_bytes), subject.heap, n == 1 ? "it" : "them");
}

static void client_end(struct client *client) {
        log_leftovers(client->server, client->session);
        if (client->connection)
                connection_abandon(client->connection);
        /* Closing a socket with unread descriptors can block, and the keeper closes this last. */
        socket_drain(client->lifeline);
        session_end(&client->server->model, client->session);
        client_free(client);
}

/* The library of version 0.1 does not tell how a set was opened. */
static bool tells_mapped(struct wire *payload) {
        struct msg_number flags;

        return wire_has_more(payload) && wire_record(payload, msg_number, &flags) >= 0 &&
               !(flags.value & PROTO_NO_MAP);
}

static int apply_notice(struct client *client, uint16_t type, struct wire *payload) {
        struct model *model = &client->server->model;
        struct msg_release release;
        struct msg_reference version;
        struct msg_cancel cancel;
        struct msg_number watch, end;

        if (type == PACKET_FORK)
                return forks_apply_fork(client, payload);
        if (type == PACKET_SET_UNWATCH && wire_record(payload, msg_number, &watch) >= 0)
                return watch_end(client->server, client->session, watch.value);
        if (type == PACKET_CHANNEL_CLOSE && wire_record(payload, msg_number, &end) >= 0)
                end_close(model, client->session, end.value);
        if (type == PACKET_CHILD_RELEASE)
                forks_apply_release(client, payload);
        if (type == PACKET_SET_CLOSE && wire_record(payload, msg_reference, &version) >= 0)
                opening_close(model, client->session, version.buffer, version.writable,
                              tells_mapped(payload));

        if (type == PACKET_CANCEL && wire_record(payload, msg_cancel, &cancel) >= 0 &&
            proto_tag_is_valid(cancel.tag))
                return dispatch_cancel(client, &cancel);
        while (type == PACKET_RELEASE && wire_has_more(payload) &&
               wire_record(payload, msg_release, &release) >= 0) {
                attachment_drop(model, client->session, release.segment, release.n_grants);
                reference_drop(model, client->session, release.buffer, release.writable);
        }
        return 0;
}

/* A notice leaves the socket only once its effect is saved, so a restart cannot lose it, and its
 * number keeps it from taking effect twice. Returns its size, 0 for none, or -ECONNRESET. */
static ssize_t handle_notice(struct client *client) {
        static uint8_t bytes[PROTO_NOTICE_MAX];
        ssize_t n = recv(client->lifeline, bytes, sizeof(bytes), MSG_PEEK | MSG_DONTWAIT);
        struct wire wire = wire_reader(bytes, n > 0 ? (size_t)n : 0);
        struct session *session = client->session;
        struct packet_header header;
        struct msg_number number;

        if (n < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOMEM))
                return 0;
        if (n <= 0)
                return -ECONNRESET;

        packet_header_fields(&wire, &header);
        wire_record(&wire, msg_number, &number);
        if (header.type == PACKET_CHILD_PID && number.value == 0) {
                forks_apply_pid(client, &wire);
        } else if (!wire.error && number.value > session->n_notices) {
                if (apply_notice(client, header.type, &wire) < 0)
                        return 0;
                session->n_notices = number.value;
                model_mark(&client->server->model, OBJECT_PROGRESS, &session->node);
        }
        if (!server_commit(client->server))
                return 0;
        recv(client->lifeline, bytes, 0, MSG_DONTWAIT);
        turns_add_effort(&client->server->model.turns, EFFORT_STEP + (size_t)n);
        return n;
}

static ssize_t handle_notices(struct client *client, uint64_t last) {
        ssize_t n = 0;

        while (!turn_is_spent(&client->server->model.turns) && client->session->n_notices < last)
                if ((n = handle_notice(client)) <= 0)
                        break;
        return n;
}

static void on_lifeline(struct watch *watch, uint32_t events) {
        struct client *client = CONTAINER_OF(watch, struct client, lifeline_watch);
        /* There is usually just one, and the loop comes back if there are more. */
        ssize_t n = events & EPOLLHUP ? handle_notices(client, UINT64_MAX) : 0;

        if (n == 0)
                n = handle_notice(client);
        if (n < 0) {
                client_end(client);
        } else if (client->connection && client->connection->awaits_notices) {
                client->connection->awaits_notices = false;
                connection_schedule_flush(client->connection);
        }
}

/* A child may have kept the lifeline open. What was sent before this can still be read. */
static void on_exit_of_process(struct watch *watch, uint32_t events) {
        struct client *client = CONTAINER_OF(watch, struct client, exit_watch);

        shutdown(client->lifeline, SHUT_RDWR);
        loop_unwatch(client->server->loop, watch);
}

int client_new(struct server *server, struct session *session, int lifeline, int pidfd) {
        struct client *client = malloc(sizeof(*client));
        int r;

        if (!client) {
                closep(&lifeline);
                closep(&pidfd);
                return -ENOMEM;
        }
        *client = (struct client){ .server = server,
                                   .session = session,
                                   .lifeline = lifeline,
                                   .pidfd = pidfd,
                                   .far_end = -1 };
        session->front = client;

        r = loop_watch(server->loop, &client->lifeline_watch, lifeline, EPOLLIN, on_lifeline);
        if (r >= 0 && pidfd >= 0)
                r = loop_watch(server->loop, &client->exit_watch, pidfd, EPOLLIN,
                               on_exit_of_process);
        client->lifeline_watch.queue = client->exit_watch.queue = &session->user->turns;
        if (r < 0)
                client_free(client);
        return r;
}

/* Takes over @lock_file, which may be -1. */
static void welcome(struct client *client, int lock_file) {
        struct packet *packet = proto_greeting(PROTO_MAGIC, PROTO_VERSION, 0, NULL);

        if (packet) {
                wire_put(&packet->wire, msg_welcome, client->session->node.key,
                         client->session->secret);
                if (client->far_end >= 0)
                        packet->fds.fds[packet->fds.n_fds++] = take_fd(&client->far_end);
                if (lock_file >= 0)
                        packet->fds.fds[packet->fds.n_fds++] = take_fd(&lock_file);
        }
        closep(&lock_file);
        client->connection->state = CONNECTION_SERVING;
        connection_send(client->connection, packet);
}

static void join(struct client *client, struct connection *connection) {
        if (client->connection)
                connection_abandon(client->connection);
        client->connection = connection;
        connection->client = client;
        connection_set_user(connection, client->session->user);
        closep(&connection->pidfd);
}

/* The session stays its user's. */
static void take_identity(struct session *session, struct connection *connection) {
        free(session->identity.groups);
        session->identity = connection->identity;
        session->identity.uid = (uint32_t)session->user->node.key;
        connection->identity.groups = NULL;
        connection->identity.n_groups = 0;
        model_mark(&connection->server->model, OBJECT_SESSION, &session->node);
}

static void on_client_added(struct server *server, struct keeper_reply *reply) {
        struct session *session = TREE_FIND(&server->model.sessions, reply->id, struct session);
        struct client *client = session ? session->front : NULL;
        struct error error;
        int lock_file = -1;

        if (!client || !client->connection || client->connection->state != CONNECTION_JOINING)
                return;
        if (!reply->error && client->wants_lock_file &&
            (lock_file = lock_file_open(server, session->user)) < 0) {
                process_fail(&error, lock_file, "cannot open a session");
                reply->error = &error;
        }
        if (reply->error)
                connection_refuse(client->connection, reply->error);
        else
                welcome(client, lock_file);
}

static int tell_keeper(struct client *client, const struct connection *connection) {
        uint64_t id = client->session->node.key;
        struct packet *packet;
        int r = keeper_hold_packet(client->server, id, connection->stream.fd, client->lifeline,
                                   client->pidfd, &packet);

        return r < 0 ? r : keeper_call(client->server, packet, on_client_added, id, NULL);
}

static int give_lifeline(struct connection *connection, struct session *session,
                         bool wants_lock_file) {
        struct client *client;
        int pair[2], r;

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
                return negative_errno();
        socket_refuse_fds(pair[0]);
        /* For the pid of a forked child. */
        setsockopt(pair[0], SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int));
        r = client_new(connection->server, session, pair[0], take_fd(&connection->pidfd));
        if (r < 0) {
                close(pair[1]);
                return r;
        }

        client = session->front;
        client->far_end = pair[1];
        client->wants_lock_file = wants_lock_file;
        r = wants_lock_file ? lock_file_provide(connection->server, session->user, pair[0]) : 0;
        if (r >= 0)
                r = tell_keeper(client, connection);
        if (r < 0)
                client_free(client);
        return r;
}

static int open_session(struct connection *connection, const char *name, uint64_t wants,
                        struct error *error) {
        struct model *model = &connection->server->model;
        struct session *session;
        int r;

        if (connection->user->used[RESOURCE_SESSIONS] >= model->config->limits[LIMIT_CONNECTIONS])
                return user_fail_limit(model, connection->user, LIMIT_CONNECTIONS, error);
        /* Beside sessions that are away, its connection was taken for one of theirs. */
        r = connection->user->used[RESOURCE_SESSIONS] >= connection->user->used[LIMIT_CONNECTIONS]
                    ? bookkeeping_check_service(model, connection->user, COST_CLIENT, error)
                    : 0;
        if (r >= 0)
                r = descriptors_check(connection->server, connection->user, &connection->identity,
                                      0, 1, error);
        if (r < 0)
                return r;
        session = session_new(model, model_new_id(model), connection->identity.uid);
        if (!session)
                return fail_oom(error);
        model_random(model, &session->secret, sizeof(session->secret));
        text_copy(session->name, sizeof(session->name), name);
        take_identity(session, connection);

        r = give_lifeline(connection, session, wants & PROTO_WANTS_LOCK_FILE);
        if (r < 0) {
                session_end(model, session);
                return process_fail(error, r, "cannot open a session");
        }
        join(session->front, connection);
        connection->state = CONNECTION_JOINING;
        return 0;
}

static bool is_connected(const struct client *client) {
        return client->connection &&
               poll(&(struct pollfd){ .fd = client->connection->stream.fd }, 1, 0) == 0;
}

/* A process that has changed its uid comes back as another user, but no tenant does. */
static bool may_resume(const struct session *session, const struct connection *connection,
                       uint64_t secret) {
        return session && session->front && session->secret == secret &&
               (session->user == connection->user ||
                (!session->user->tenant && !connection->user->tenant &&
                 session->identity.pid == connection->identity.pid &&
                 !is_connected(session->front)));
}

static int greet(struct connection *connection, struct received *packet, struct error *error) {
        struct session *session;
        struct msg_number wants = {};
        struct msg_hello hello;
        int r;

        r = proto_check_greeting(packet, PROTO_MAGIC, PROTO_VERSION, "shmd", error);
        if (r < 0)
                return r;
        wire_record(&packet->payload, msg_hello, &hello);
        if (wire_has_more(&packet->payload))
                wire_record(&packet->payload, msg_number, &wants);
        if (packet->payload.error)
                return fail(error, -EINVAL, "the greeting is malformed");
        r = proto_check_label(hello.name, "connection's name", error);
        if (r < 0)
                return r;

        session = TREE_FIND(&connection->server->model.sessions, hello.session, struct session);
        if (!may_resume(session, connection, hello.secret))
                return open_session(connection, hello.name, wants.value, error);
        /* A restart must not change what a process may do. */
        if (session->identity.gid == NO_ID || session->identity.pid != connection->identity.pid)
                take_identity(session, connection);
        session->identity.peer_uid = connection->identity.peer_uid;
        join(session->front, connection);
        welcome(session->front, -1);
        return 0;
}

/* Whether the notices that were sent before @packet have been handled; if not, the connection is
 * held until more arrive. */
static bool catch_up(struct connection *connection, const struct received *packet) {
        uint64_t n_notices = dispatch_notices_before(packet);

        handle_notices(connection->client, n_notices);
        connection->awaits_notices = connection->client->session->n_notices < n_notices;
        return !connection->awaits_notices;
}

static void serve(struct connection *connection) {
        struct model *model = &connection->server->model;
        struct received packet;
        struct error error;

        dispatch_woken(connection);
        while (!turn_is_spent(&model->turns) && connection_peek(connection, &packet)) {
                if (connection->state == CONNECTION_SERVING && !catch_up(connection, &packet))
                        break;
                stream_next(&connection->stream, &packet);
                turns_add_effort(&model->turns, EFFORT_STEP + packet.header.length);
                if (connection->state != CONNECTION_GREETING)
                        dispatch_packet(connection, &packet);
                else if (greet(connection, &packet, &error) < 0)
                        connection_refuse(connection, &error);
                if (model->token_budget == 0)
                        break;
        }
        stream_shrink(&connection->stream);
}

static void on_abandoned(struct connection *connection) {
        struct client *client = connection->client;

        dispatch_abort(connection);
        connection->client = NULL;
        if (client) {
                client->connection = NULL;
                closep(&client->far_end);
        }
}

void client_accept_tenant(struct server *server, const struct tenant *tenant, int fd) {
        static const struct connection_hooks hooks = { .serve = serve, .abandoned = on_abandoned };

        connection_accept(server, tenant, fd, &hooks);
}

void client_accept(int fd, void *userdata) {
        client_accept_tenant(userdata, NULL, fd);
}
