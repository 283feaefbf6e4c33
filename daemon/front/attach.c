/* SPDX-License-Identifier: MIT */

/* Attaching to a keeper, and carrying on from what it holds. No client is being served yet, so this
 * is the one place that waits for an answer. */

#include <inttypes.h>
#include <poll.h>

#include "base/text.h"
#include "daemon/common/process.h"
#include "daemon/front/attach.h"
#include "daemon/front/client.h"
#include "daemon/front/devices.h"
#include "daemon/front/hooks.h"
#include "daemon/front/lock-file.h"
#include "daemon/front/roster.h"
#include "daemon/front/tenancy.h"
#include "daemon/front/watches.h"
#include "daemon/model/lifecycle.h"
#include "daemon/model/loss.h"
#include "daemon/model/parking.h"

#define ANSWER_TIMEOUT_MSEC 20000 /* the keeper may upgrade itself first */

struct held {
        struct tree_node node;
        bool busy;             /* a segment */
        struct packet_fds fds; /* a client's lifeline and pidfd */
};

struct inventory {
        int state_fd;
        struct tree segments, clients;
};

static void drop_held(struct tree *tree, struct held *held) {
        tree_remove(tree, &held->node);
        packet_fds_deinit(&held->fds);
        free(held);
}

static void free_held(struct tree *tree) {
        TREE_FOREACH (struct held, held, tree)
                drop_held(tree, held);
}

static void inventory_deinit(struct inventory *inventory) {
        closep(&inventory->state_fd);
        free_held(&inventory->segments);
        free_held(&inventory->clients);
}

static int receive(struct stream *stream, struct received *ret, struct error *error) {
        int r;

        while ((r = stream_next(stream, ret)) == 0) {
                struct pollfd in = { .fd = stream->fd, .events = POLLIN };

                if (poll(&in, 1, ANSWER_TIMEOUT_MSEC) == 0)
                        return fail(error, -ETIMEDOUT, "the keeper does not answer");
                r = stream_fill(stream);
                if (r < 0)
                        break;
        }
        if (r < 0)
                return fail(error, r, "cannot read from the keeper: %m");
        return ret->fds.lost ? process_fail_fd_limit(error) : 0;
}

static int greet(struct stream *stream, struct inventory *inventory, struct error *error) {
        CLEANUP(received_deinit) struct received packet = {};
        struct packet *hello = proto_greeting(KEEPER_MAGIC, KEEPER_VERSION, 1, NULL);
        int r;

        if (!hello)
                return fail_oom(error);
        /* This fails if the keeper has refused already, and its reason can still be read. */
        stream_send_last(stream->fd, hello);

        r = receive(stream, &packet, error);
        if (r >= 0)
                r = proto_check_greeting(&packet, KEEPER_MAGIC, KEEPER_VERSION, "shmd's keeper",
                                         error);
        if (r >= 0)
                r = proto_read_result(&packet.payload, error);
        inventory->state_fd = packet_fds_take(&packet.fds, 0);
        return r;
}

static int take_item(struct server *server, struct inventory *inventory, struct received *packet) {
        struct keeper_segment segment;
        struct msg_number id;
        struct held *held;

        if (packet->header.type == KEEPER_CLIENT) {
                wire_record(&packet->payload, msg_number, &id);
                held = TREE_GET(&inventory->clients, id.value, struct held);
                if (!held)
                        return -ENOMEM;
                packet_fds_deinit(&held->fds);
                held->fds = packet->fds;
                packet->fds = (struct packet_fds){};
        }
        while (packet->header.type == KEEPER_SEGMENTS && wire_has_more(&packet->payload)) {
                wire_record(&packet->payload, keeper_segment, &segment);
                held = TREE_GET(&inventory->segments, segment.segment, struct held);
                if (!held)
                        return -ENOMEM;
                held->busy = segment.busy;
        }
        return packet->payload.error ?: devices_handle_event(server, packet);
}

static void take_ready(struct server *server, struct wire *payload) {
        struct keeper_ready ready;

        wire_record(payload, keeper_ready, &ready);
        server->n_restarts = ready.n_restarts;
        server->keeper.n_restarts = ready.n_keeper_restarts;
        server->keeper.has_drivers = server->model.can_park = ready.version;
        text_copy(server->keeper.version, sizeof(server->keeper.version), ready.version ?: "0.1");
        if (ready.is_old)
                server->keeper.problem = "the keeper could not change to the installed program, as "
                                         "its journal explains: restart shmd to try again";
        if (ready.version)
                return;
        server->keeper.problem =
                "the keeper is of version 0.1, which cannot upgrade itself. These wait until shmd "
                "is stopped and started, which gives up every buffer: driver processes and their "
                "restarts, drain and Enable=no, parking, finding dead cards, and charging named "
                "heaps' "
                "pages to shmd";
        log_message(LOG_WARNING, MESSAGE_KEEPER_OLD, "Carrying on, but %s.",
                    server->keeper.problem);
}

static int take_inventory(struct server *server, struct inventory *inventory, struct error *error) {
        int r = greet(&server->keeper.stream, inventory, error);

        while (r >= 0) {
                CLEANUP(received_deinit) struct received packet = {};

                r = receive(&server->keeper.stream, &packet, error);
                if (r < 0)
                        break;
                if (packet.header.type == KEEPER_READY) {
                        take_ready(server, &packet.payload);
                        break;
                }
                r = take_item(server, inventory, &packet);
                if (r < 0)
                        fail(error, r, "cannot take in what the keeper holds: %m");
        }
        return r;
}

static int restore(struct server *server, struct inventory *inventory, struct error *error) {
        int r = state_restore(&server->state, take_fd(&inventory->state_fd), error);

        TREE_FOREACH (struct segment, segment, &server->model.segments)
                if (r >= 0 && !tree_find(&inventory->segments, segment->node.key))
                        r = fail(error, -EUCLEAN, "the keeper does not have its segment %" PRIu64,
                                 segment->node.key);
        if (r >= 0 || r == -ENOMEM)
                return r;
        return fail(error, -EUCLEAN,
                    "the saved state cannot be read, and has been left untouched: %s. Start the "
                    "version of shmd that wrote it, or restart the keeper (systemctl stop shmd, "
                    "then start it), which gives up every buffer",
                    error->text);
}

/* For what the keeper holds under an id that is no session's. */
static int adopt_other(struct server *server, struct held *held) {
        struct user *user =
                TREE_FIND(&server->model.users, held->node.key - LOCK_FILE_ID, struct user);
        struct set_watch *watch =
                TREE_FIND(&server->model.watches, held->node.key - WATCH_ID, struct set_watch);

        if (watch)
                return watch_adopt(server, watch, packet_fds_take(&held->fds, 0));
        if (held->node.key - CHANNEL_FILE_ID < MODEL_ID_LIMIT)
                return channel_file_adopt(server, held->node.key - CHANNEL_FILE_ID, &held->fds);
        if (user && user_n_sessions(user) > 0)
                return lock_file_adopt(server, user, packet_fds_take(&held->fds, 0));
        return keeper_stop_holding(server, held->node.key);
}

static void adopt_tenants(struct server *server, struct inventory *inventory) {
        TREE_FOREACH (struct tenant, tenant, &server->model.tenants) {
                struct held *held =
                        TREE_FIND(&inventory->clients, tenancy_socket_id(tenant), struct held);

                if (held) {
                        tenancy_adopt(tenant, packet_fds_take(&held->fds, 0));
                        drop_held(&inventory->clients, held);
                }
        }
}

static int adopt_clients(struct server *server, struct inventory *inventory) {
        struct model *model = &server->model;
        int r = 0;

        TREE_FOREACH (struct session, session, &model->sessions) {
                struct held *held = TREE_FIND(&inventory->clients, session->node.key, struct held);

                if (session->is_child)
                        continue;
                if (!held)
                        session_end(model, session);
                else if (!session->ended && r >= 0)
                        r = client_new(server, session, packet_fds_take(&held->fds, 0),
                                       packet_fds_take(&held->fds, 1));
        }
        TREE_FOREACH (struct held, held, &inventory->clients)
                if (r >= 0 && !tree_find(&model->sessions, held->node.key))
                        r = adopt_other(server, held);
        /* These never reached the keeper, so their clients have had no answer, and ask again. */
        TREE_FOREACH (struct set_watch, watch, &model->watches)
                if (r >= 0 && !watch->front)
                        set_watch_free(model, watch);
        TREE_FOREACH (struct user, user, &model->users)
                if (r >= 0)
                        lock_file_watch(server, user);
        return r;
}

/* Picks up whatever the last front end was in the middle of. */
static int adopt_segments(struct server *server, struct inventory *inventory) {
        struct model *model = &server->model;
        int r = 0;

        TREE_FOREACH (struct held, held, &inventory->segments) {
                struct segment *segment =
                        TREE_FIND(&model->segments, held->node.key, struct segment);

                model->next_id = max_u64(model->next_id, held->node.key + 1);
                if (!segment && r >= 0)
                        r = keeper_destroy_orphan(server, held->node.key);
                if (segment && held->busy)
                        segment_retire(model, segment);
                if (segment)
                        segment_release_if_unused(model, segment);
        }
        if (model->tokens.root)
                TREE_FOREACH (struct buffer, buffer, &model->buffers)
                        buffer_free_if_unused(model, buffer);
        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (heap->removed && list_is_empty(&heap->segments))
                        heap_free(model, heap);
        return r;
}

static void on_first_state_stored(struct server *server, struct keeper_reply *reply) {
        if (reply->error && reply->packet)
                fail(&server->failure, reply->error->code, "the keeper did not take the state: %s",
                     reply->error->text);
}

int server_attach(struct server *server, const struct config *config, struct error *error) {
        CLEANUP(inventory_deinit) struct inventory inventory = { .state_fd = -1 };
        bool is_first;
        int r;

        r = take_inventory(server, &inventory, error);
        is_first = inventory.state_fd < 0;
        if (r >= 0 && !is_first)
                r = restore(server, &inventory, error);
        if (r >= 0)
                r = state_start(&server->state, error);
        if (r >= 0)
                r = tenancy_load(server, error);
        if (r < 0)
                return r;
        adopt_tenants(server, &inventory);

        if (is_first)
                r = keeper_store_state(server, server->state.current.fd, on_first_state_stored);
        if (r >= 0)
                r = adopt_clients(server, &inventory);
        if (r >= 0)
                r = rosters_restore(server);
        if (r >= 0)
                r = adopt_segments(server, &inventory);
        if (r < 0)
                return fail(error, r, "cannot take over from the keeper: %m");

        r = model_configure(&server->model, config, true, error);
        if (r < 0)
                return r;
        TREE_FOREACH (struct device, device, &server->model.devices) {
                device_lose_memory(&server->model, device);
                parking_follow_card(&server->model, device);
        }
        /* One tenant's failure must not keep everybody else from being served. */
        tenancy_configure(server, &(struct error){});
        devices_tell_configuration(server);
        r = keeper_link_watch(server, devices_handle_event);
        return r < 0 ? fail(error, r, "cannot watch the keeper: %m") : 0;
}
