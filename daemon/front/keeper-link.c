/* SPDX-License-Identifier: MIT */

/* Sends requests to the keeper, and hands each reply to the callback that waits for it. */

#include <inttypes.h>

#include "base/clock.h"
#include "daemon/common/process.h"
#include "daemon/front/keeper-link.h"

#define RETRY_USEC (10 * USEC_PER_MSEC)
/* A read ends at each descriptor. All users' answers share this socket, so several reads are made
 * at once, or one user's backlog would delay the others. */
#define READS_PER_EVENT 32

struct call {
        struct tree_node node;
        keeper_reply_fn *done;
        uint64_t id;
        void *pointer;
        struct turn_queue *queue; /* in whose turn it was made */
};

struct packet *keeper_packet(struct server *server, uint16_t type) {
        uint64_t serial = ++server->keeper.next_serial;
        struct packet *packet = packet_new(type, (uint16_t)serial);

        if (packet)
                wire_put(&packet->wire, keeper_request, serial, server->model.turns.current->uid);
        return packet;
}

int keeper_call(struct server *server, struct packet *packet, keeper_reply_fn *done, uint64_t id,
                void *pointer) {
        CLEANUP_FREE struct call *call = done ? malloc(sizeof(*call)) : NULL;

        if (!packet || (done && !call) || packet_seal(packet) < 0) {
                packet_free(packet);
                return -ENOMEM;
        }
        if (call) {
                *call = (struct call){ { .key = server->keeper.next_serial },
                                       done,
                                       id,
                                       pointer,
                                       server->model.turns.current };
                tree_insert(&server->keeper.calls, &TAKE(call)->node);
        }
        stream_queue(&server->keeper.stream, packet);
        return 0;
}

int keeper_call_number(struct server *server, uint16_t type, uint64_t number, keeper_reply_fn *done,
                       void *pointer) {
        return keeper_call(server, KEEPER_PACKET(server, type, msg_number, number), done, number,
                           pointer);
}

int keeper_hold_packet(struct server *server, uint64_t id, int socket, int first, int second,
                       struct packet **ret) {
        CLEANUP(packet_freep)
        struct packet *packet = KEEPER_PACKET(server, KEEPER_ADD_CLIENT, msg_number, id);
        int r = packet ? packet_add_fd(packet, socket) : -ENOMEM;

        if (r >= 0)
                r = packet_add_fd(packet, first);
        if (r >= 0 && second >= 0)
                r = packet_add_fd(packet, second);
        if (r >= 0)
                *ret = TAKE(packet);
        return r;
}

int keeper_stop_holding(struct server *server, uint64_t id) {
        return keeper_call_number(server, KEEPER_REMOVE_CLIENT, id, NULL, NULL);
}

/* Removes client 0, which never exists. Every released keeper answers that. */
struct packet *keeper_probe_packet(struct server *server) {
        return KEEPER_PACKET(server, KEEPER_REMOVE_CLIENT, msg_number, 0);
}

int keeper_store_state(struct server *server, int fd, keeper_reply_fn *done) {
        struct packet *packet = keeper_packet(server, KEEPER_STORE_STATE);
        int r = packet ? packet_add_fd(packet, fd) : -ENOMEM;

        if (r < 0) {
                packet_free(packet);
                return r;
        }
        return keeper_call(server, packet, done, 0, NULL);
}

int keeper_read_handle(struct received *packet, struct hal_handle *ret, struct error *error) {
        struct keeper_handle record;

        if (wire_record(&packet->payload, keeper_handle, &record) < 0)
                return fail(error, -EBADMSG, "the keeper sent a malformed handle");
        if (record.has_fd && (record.handle.fd = packet_fds_take(&packet->fds, 0)) < 0)
                return process_fail_fd_limit(error);
        *ret = record.handle;
        return record.present;
}

static void finish_call(struct server *server, struct call *call, const struct error *error,
                        struct received *packet) {
        struct keeper_reply reply = { call->id, call->pointer, error, packet };
        keeper_reply_fn *done = call->done;
        struct turns *turns = &server->model.turns;

        /* The calls that follow from the answer are for the same user. */
        turns->current = call->queue;
        tree_remove(&server->keeper.calls, &call->node);
        free(call);
        done(server, &reply);
        turns->current = &turns->own;
}

static void handle_reply(struct server *server, struct received *packet) {
        struct msg_number serial;
        struct error error;
        struct call *call;

        wire_record(&packet->payload, msg_number, &serial);
        call = TREE_FIND(&server->keeper.calls, serial.value, struct call);
        if (call)
                finish_call(server, call,
                            proto_read_result(&packet->payload, &error) < 0 ? &error : NULL,
                            packet);
}

static int handle_packets(struct server *server) {
        for (;;) {
                CLEANUP(received_deinit) struct received packet = {};
                int r = stream_next(&server->keeper.stream, &packet);

                if (r <= 0)
                        return r;
                if (!KEEPER_IS_EVENT(packet.header.type))
                        handle_reply(server, &packet);
                else if ((r = server->keeper.on_event(server, &packet)) < 0)
                        fail(&server->failure, r, "cannot take in a device: %m");
        }
}

static void on_keeper(struct watch *watch, uint32_t events) {
        struct server *server = CONTAINER_OF(watch, struct server, keeper.watch);
        int r = 0;

        for (int i = 0; i < READS_PER_EVENT; i++)
                if ((r = stream_fill(&server->keeper.stream)) <= 0 ||
                    (r = handle_packets(server)) < 0)
                        break;
        if (r < 0 && !stream_error_passes(r))
                server->keeper.lost = true;
}

int keeper_link_watch(struct server *server, keeper_event_fn *on_event) {
        int r = loop_watch(server->loop, &server->keeper.watch, server->keeper.stream.fd, EPOLLIN,
                           on_keeper);

        server->keeper.on_event = on_event;
        return r < 0 ? r : handle_packets(server);
}

void keeper_flush(struct server *server) {
        struct stream *stream = &server->keeper.stream;
        int r;

        if (!stream_has_output(stream))
                return;
        r = stream_flush(stream, SIZE_MAX);
        server->keeper.retry = stream_error_passes(r) ? now_usec() + RETRY_USEC : 0;
        if (r < 0 && !server->keeper.retry)
                server->keeper.lost = true;
        loop_set_events(server->loop, &server->keeper.watch,
                        EPOLLIN | (r >= 0 && stream_has_output(stream) ? EPOLLOUT : 0));
}

void keeper_link_close(struct server *server) {
        struct error error;

        fail(&error, -ESTALE, "the keeper is gone");
        while (server->keeper.calls.root)
                finish_call(server, TREE_FROM(&server->keeper.calls, 0, struct call), &error, NULL);
        loop_unwatch(server->loop, &server->keeper.watch);
        stream_deinit(&server->keeper.stream);
}
