/* SPDX-License-Identifier: MIT */

/* Reads and writes a client's socket, within its user's limits on bytes and descriptors. */

#include <inttypes.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/socket.h"
#include "daemon/common/process.h"
#include "daemon/front/connection.h"
#include "daemon/front/descriptors.h"
#include "daemon/front/identity.h"
#include "proto/tenants.h"

#define OUTPUT_MAX (64 * KIB) /* beyond this, no further request is read */

void connection_schedule_flush(struct connection *connection) {
        if (list_is_empty(&connection->dirty_link))
                list_append(&connection->server->dirty, &connection->dirty_link);
}

static void start_closing(struct connection *connection) {
        if (connection->state < CONNECTION_CLOSING)
                connection->state = CONNECTION_CLOSING;
        connection_schedule_flush(connection);
}

static void charge_output(struct connection *connection) {
        charge_take(&connection->charges.output, connection->user, LIMIT_QUEUED_REPLIES,
                    connection->stream.n_output_bytes);
        connection->server->n_queued_fds +=
                max_u64(connection->stream.n_output_fds, 1) - max_u64(connection->n_charged_fds, 1);
        connection->n_charged_fds = connection->stream.n_output_fds;
}

/* A connection's first descriptor is not counted, so that the user's others cannot starve it. */
static void set_unread_fds(struct connection *connection, size_t n) {
        struct charge *charge = &connection->charges.descriptors;

        connection->server->n_unread_fds += sub_saturating(n, 1) - charge->amount;
        charge_take(charge, connection->user, LIMIT_DESCRIPTORS, sub_saturating(n, 1));
        connection->n_unread_fds = n;
}

/* Replies that the keeper completes pile up although no further request is read. */
static bool holds_too_many_fds(const struct connection *connection, const struct packet *packet) {
        return packet->fds.n_fds > 0 && connection->stream.n_output_fds > 0 &&
               connection->server->n_queued_fds >= connection->server->queued_fds_max;
}

void connection_send(struct connection *connection, struct packet *packet) {
        if (!packet || holds_too_many_fds(connection, packet) || packet_seal(packet) < 0) {
                packet_free(packet);
                start_closing(connection);
                return;
        }
        turns_add_effort(&connection->server->model.turns, packet->wire.position);
        stream_queue(&connection->stream, packet);
        charge_output(connection);
        connection_schedule_flush(connection);
}

void connection_send_failure(struct connection *connection, uint16_t type, uint16_t tag,
                             const struct error *error) {
        struct packet *packet = packet_new(type, tag);

        if (packet)
                proto_put_failure(&packet->wire, error);
        connection_send(connection, packet);
}

void connection_abandon(struct connection *connection) {
        connection->hooks->abandoned(connection);
        start_closing(connection);
}

static void log_dropped(struct server *server, struct user *user, const struct identity *identity,
                        const struct error *error) {
        server_log(server, user, LOG_NOTICE,
                   &(struct log_subject){ .message_id = MESSAGE_CLIENT_DROPPED,
                                          .tenant = user_tenant_name(user),
                                          .has_client = true,
                                          .client_pid = identity->pid,
                                          .client_uid = identity->uid },
                   "Closed a connection of pid %" PRIu32 " (user %s): %s.", identity->pid,
                   UID_TEXT(&server->model, identity->uid), error->text);
}

void connection_refuse(struct connection *connection, const struct error *error) {
        log_dropped(connection->server, connection->user, &connection->identity, error);
        connection_send(connection, proto_greeting(PROTO_MAGIC, PROTO_VERSION, error->code, error));
        connection_abandon(connection);
}

static bool is_throttled(const struct connection *connection) {
        const struct stream *stream = &connection->stream;
        const struct config *config = connection->server->model.config;

        return stream->n_output_bytes > OUTPUT_MAX || stream->n_output_fds > 0 ||
               (stream_has_output(stream) && connection->user->used[LIMIT_QUEUED_REPLIES] >
                                                     config->limits[LIMIT_QUEUED_REPLIES]);
}

static inline bool takes_requests(const struct connection *connection) {
        return (connection->state == CONNECTION_GREETING ||
                connection->state == CONNECTION_SERVING) &&
               !connection->awaits_notices && !is_throttled(connection);
}

static void reject_length(struct connection *connection, const struct packet_header *header) {
        struct error error;

        fail(&error, -EMSGSIZE, "a packet claims %" PRIu32 " bytes, and the limit is %" PRIu64,
             header->length, PACKET_PAYLOAD_MAX);
        if (connection->state == CONNECTION_GREETING) {
                connection_refuse(connection, &error);
                return;
        }
        log_dropped(connection->server, connection->user, &connection->identity, &error);
        connection_send_failure(connection, header->type, header->tag, &error);
        connection_abandon(connection);
}

bool connection_peek(struct connection *connection, struct received *ret) {
        int r = stream_has_input(&connection->stream) && takes_requests(connection)
                        ? stream_peek(&connection->stream, ret)
                        : 0;

        if (r < 0)
                reject_length(connection, &ret->header);
        return r > 0;
}

static void on_event(struct watch *watch, uint32_t events) {
        struct connection *connection = CONTAINER_OF(watch, struct connection, watch);
        int r = 0;

        connection_schedule_flush(connection);
        if (watch->events & EPOLLIN && events & (EPOLLIN | EPOLLHUP | EPOLLERR))
                r = stream_fill(&connection->stream);
        else if (events & (EPOLLHUP | EPOLLERR))
                r = -ECONNRESET;

        if (r < 0)
                start_closing(connection);
        else
                connection->hooks->serve(connection);
}

/* Until a client has read them, descriptors count against this process's limit. */
static void update_unread_fds(struct connection *connection) {
        int n_bytes;

        /* While the kernel frees the last packet it still counts 1. */
        if (connection->n_unread_fds > 0 &&
            (ioctl(connection->stream.fd, SIOCOUTQ, &n_bytes) < 0 || n_bytes <= 1))
                set_unread_fds(connection, 0);
}

static size_t room_for_unread_fds(const struct connection *connection) {
        const struct server *server = connection->server;
        uint64_t limit = server->model.config->limits[LIMIT_DESCRIPTORS];

        return min_u64(limit - min_u64(limit, connection->user->used[LIMIT_DESCRIPTORS]),
                       server->unread_fds_max -
                               min_u64(server->unread_fds_max, server->n_unread_fds));
}

/* Returns 1 if what remains is held back until the client has read its descriptors. */
static int flush(struct connection *connection) {
        struct stream *stream = &connection->stream;
        size_t allowed = 0;
        int r;

        if (stream->n_output_fds > 0) {
                update_unread_fds(connection);
                allowed = room_for_unread_fds(connection) + (connection->n_unread_fds == 0);
        }
        r = stream_flush(stream, allowed);
        charge_output(connection);
        if (r < 0)
                return r;
        /* The two descriptors of a welcome count as one, so that no limit holds a greeting up. */
        set_unread_fds(connection,
                       connection->n_unread_fds + (size_t)r - (r > 1 && !connection->has_sent_fds));
        connection->has_sent_fds |= r > 0;
        return stream->n_output_fds > 0 && (size_t)r >= allowed;
}

static int set_events(struct connection *connection, uint32_t events) {
        return loop_set_events(connection->server->loop, &connection->watch, events);
}

static void finish_closing(struct connection *connection) {
        int fd;

        connection_abandon(connection);
        list_remove(&connection->dirty_link);
        update_unread_fds(connection);
        if (connection->n_unread_fds == 0 || set_events(connection, EPOLLOUT | EPOLLET) < 0) {
                connection_free(connection);
                return;
        }

        /* It goes on counting against its user, or reconnecting would get round the limit. */
        connection->state = CONNECTION_LINGERING;
        fd = take_fd(&connection->stream.fd);
        stream_deinit(&connection->stream);
        stream_init(&connection->stream, fd, false);
        charge_drop(&connection->charges.input);
        charge_output(connection);
}

/* A half-received request or an unread reply cannot be refused, so past its user's share of memory
 * the connection is closed. The client then repeats its requests on a new one. */
static void limit_buffers(struct connection *connection) {
        const struct stream *stream = &connection->stream;
        struct error error;

        charge_take(&connection->charges.input, connection->user, RESOURCE_SERVICE_BYTES,
                    stream->input_capacity);
        if (stream->input_capacity + stream->n_output_bytes <= COST_CLIENT ||
            connection->state >= CONNECTION_CLOSING ||
            bookkeeping_check_service(&connection->server->model, connection->user, 0, &error) >= 0)
                return;
        log_dropped(connection->server, connection->user, &connection->identity, &error);
        connection_abandon(connection);
}

void connection_flush(struct connection *connection) {
        struct stream *stream = &connection->stream;
        struct received next;
        uint32_t events = 0;
        int held = flush(connection);

        limit_buffers(connection);
        list_remove(&connection->dirty_link);
        if (held > 0)
                events = EPOLLOUT | EPOLLET; /* reports each packet that the client reads */
        else if (stream_has_output(stream))
                events = EPOLLOUT;

        if (takes_requests(connection)) {
                if (stream_has_input(stream) && stream_peek(stream, &next) != 0)
                        loop_request_turn(connection->server->loop, &connection->watch);
                else
                        events |= EPOLLIN;
        }

        if (held >= 0 && connection->state < CONNECTION_CLOSING &&
            set_events(connection, events) >= 0)
                return;
        if (connection->state != CONNECTION_LINGERING)
                socket_drain(stream->fd); /* so that nothing waits in the keeper's copy of it */
        finish_closing(connection);
}

void connection_free(struct connection *connection) {
        connection_abandon(connection);
        loop_unwatch(connection->server->loop, &connection->watch);
        stream_deinit(&connection->stream);
        charge_drop(&connection->charges.input);
        charge_output(connection);
        set_unread_fds(connection, 0);
        charge_drop(&connection->charges.count);
        connection->server->n_connections--;
        list_remove(&connection->link);
        list_remove(&connection->dirty_link);
        closep(&connection->pidfd);
        free(connection->identity.groups);
        free(connection);
}

void connection_set_user(struct connection *connection, struct user *user) {
        charge_drop(&connection->charges.input);
        connection->user = user;
        connection->watch.queue = &user->turns;
        charge_take(&connection->charges.count, user, LIMIT_CONNECTIONS, 1);
}

/* Others wait behind a user's flood of connections, so refusing those takes as little as it can. */
static int find_user(struct model *model, const struct tenant *tenant,
                     struct connection *connection, int fd, struct error *error) {
        struct ucred peer;
        int r = socket_peer(fd, &peer);

        if (r < 0)
                return process_fail(error, r, "cannot tell who is connecting");
        if (!tenant && tree_find(&model->tenants, peer.uid))
                return fail(error, -EACCES,
                            "uid %" PRIu32 " is the number that shmd has given a tenant: run as "
                            "another user, outside %" PRIu32 " to %" PRIu32,
                            peer.uid, PROTO_TENANT_UID_FIRST, PROTO_TENANT_UID_LAST);
        connection->identity.pid = (uint32_t)peer.pid;
        connection->identity.uid = tenant ? (uint32_t)tenant->node.key : peer.uid;
        connection->user = user_get(model, connection->identity.uid);
        return connection->user ? user_check(model, connection->user, LIMIT_CONNECTIONS, 1, error)
                                : fail_oom(error);
}

static int admit(struct server *server, const struct tenant *tenant, struct connection *connection,
                 int fd, struct error *error) {
        int r = find_user(&server->model, tenant, connection, fd, error);

        if (r < 0)
                return r;
        r = identity_read(fd, &connection->identity, &connection->pidfd);
        if (r < 0)
                return process_fail(error, r, "cannot tell who is connecting");
        if (tenant) {
                connection->identity.peer_uid = connection->identity.uid;
                connection->identity.uid = (uint32_t)tenant->node.key;
                connection->identity.privileged = false;
        }
        r = descriptors_check(server, connection->user, &connection->identity, 1, 0, error);
        if (r < 0)
                return r;
        r = loop_watch(server->loop, &connection->watch, fd, EPOLLIN, on_event);
        return r < 0 ? fail(error, r, "shmd cannot watch another connection: %m") : 0;
}

void connection_accept(struct server *server, const struct tenant *tenant, int fd,
                       const struct connection_hooks *hooks) {
        struct connection *connection = calloc(1, sizeof(*connection));
        struct error error;

        if (!connection) {
                close(fd);
                return;
        }
        connection->pidfd = -1;
        if (admit(server, tenant, connection, fd, &error) < 0) {
                if (connection->user)
                        log_dropped(server, connection->user, &connection->identity, &error);
                stream_send_last(fd,
                                 proto_greeting(PROTO_MAGIC, PROTO_VERSION, error.code, &error));
                close(fd);
                closep(&connection->pidfd);
                free(connection->identity.groups);
                free(connection);
                return;
        }

        connection->hooks = hooks;
        connection->server = server;
        connection->watch.queue = &connection->user->turns;
        charge_take(&connection->charges.count, connection->user, LIMIT_CONNECTIONS, 1);
        stream_init(&connection->stream, fd, false);
        list_init(&connection->link);
        list_init(&connection->dirty_link);
        list_init(&connection->woken);
        list_init(&connection->ping_link);
        list_append(&server->connections, &connection->link);
        server->n_connections++;
}
