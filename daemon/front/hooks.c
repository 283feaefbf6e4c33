/* SPDX-License-Identifier: MIT */

/* Carries the model's requests to the keeper, and the answers back. */

#include <inttypes.h>

#include "daemon/front/grants.h"
#include "daemon/front/handlers.h"
#include "daemon/front/hooks.h"
#include "daemon/front/lock-file.h"
#include "daemon/front/roster.h"
#include "daemon/front/watches.h"
#include "daemon/model/allocation.h"
#include "daemon/model/guard.h"
#include "daemon/model/move.h"

#define ORPHAN_TRIES_MAX 100

/* An answer to a destroy has this record unless the keeper could not even start on it. */
static bool destroy_was_tried(struct keeper_reply *reply, struct keeper_damage *ret) {
        return wire_record(&reply->packet->payload, keeper_damage, ret) >= 0 || !reply->error ||
               reply->error->code == -ESTALE;
}

static void on_orphan_destroyed(struct server *server, struct keeper_reply *reply) {
        uintptr_t n_tries = (uintptr_t)reply->pointer + 1;
        struct keeper_damage damage;

        if (reply->packet && !destroy_was_tried(reply, &damage) && n_tries < ORPHAN_TRIES_MAX)
                keeper_call_number(server, KEEPER_DESTROY, reply->id, on_orphan_destroyed,
                                   (void *)n_tries);
}

int keeper_destroy_orphan(struct server *server, uint64_t segment) {
        return keeper_call_number(server, KEEPER_DESTROY, segment, on_orphan_destroyed, NULL);
}

static int keep_handles(struct server *server, struct segment *segment, struct received *packet,
                        struct error *error) {
        struct hal_handle handle;
        int r;

        if (keeper_read_handle(packet, &handle, error) > 0)
                grants_remember(server, segment, true, &handle);
        r = keeper_read_handle(packet, &handle, error);
        if (r > 0 && segment_set_fabric_handle(segment, &handle) < 0)
                return fail_oom(error);
        return r;
}

/* The id tells whether a handle was asked for. */
static void on_created(struct server *server, struct keeper_reply *reply) {
        struct segment *segment = reply->pointer;
        struct error error;

        if (reply->id)
                grants_note_answer(server);
        if (!reply->packet)
                return;
        if (!reply->error && keep_handles(server, segment, reply->packet, &error) < 0) {
                grants_forget(server, segment);
                keeper_destroy_orphan(server, segment->node.key);
                reply->error = &error;
        }
        allocations_segment_created(&server->model, segment, reply->error);
}

static int create_segment(struct model *model, struct segment *segment) {
        struct server *server = server_of(model);
        struct packet *packet = keeper_packet(server, KEEPER_CREATE);
        struct keeper_create request = { .segment = segment->node.key,
                                         .size = segment->size,
                                         .device = segment_home(segment)->device->name,
                                         .wants_handle = segment->wants_handle &&
                                                         grants_may_ask_early(server),
                                         .sealable = segment->flags.sealable,
                                         .fabric = segment_wants_fabric(segment),
                                         .backed = segment_is_backed(segment),
                                         .uid = (uint32_t)segment->user->node.key,
                                         .spare = model->bookkeeping.max_size };
        int r;

        if (segment->guard)
                request.canary =
                        (struct keeper_canary){ segment->guard->seed, segment->guard->offset,
                                                segment->guard->size };
        if (packet)
                wire_record(&packet->wire, keeper_create, &request);
        r = keeper_call(server, packet, on_created, request.wants_handle, segment);
        server->n_handles_asked += r >= 0 && request.wants_handle;
        return r;
}

static void on_destroyed(struct server *server, struct keeper_reply *reply) {
        struct segment *segment = reply->pointer;
        struct keeper_damage damage;
        struct error scratch;

        if (!reply->packet)
                return;
        if (!destroy_was_tried(reply, &damage)) {
                segment_destroy_later(&server->model, segment);
                return;
        }

        if (reply->error)
                server_log(server, segment->user, LOG_ERR,
                           &(struct log_subject){ .message_id = MESSAGE_DRIVER_FAILED,
                                                  .heap = segment->heap->name,
                                                  .device = segment->heap->device->name },
                           "Giving back a segment of heap %s failed: %s.", segment->heap->name,
                           reply->error->text);
        if (segment->guard)
                guard_report(&server->model, segment, damage.n_bytes, damage.first, damage.last,
                             &scratch);
        segment_destroyed(&server->model, segment);
}

static int destroy_segment(struct model *model, struct segment *segment) {
        /* First, so that the last close, and the long free with it, is the keeper's. */
        grants_forget(server_of(model), segment);
        return keeper_call_number(server_of(model), KEEPER_DESTROY, segment->node.key, on_destroyed,
                                  segment);
}

static void on_cleared(struct server *server, struct keeper_reply *reply) {
        if (reply->packet)
                allocation_cleared(&server->model, reply->pointer, reply->error);
}

static int clear_range(struct model *model, struct allocation *allocation,
                       const struct segment *segment, uint64_t offset, uint64_t size) {
        struct packet *packet = KEEPER_PACKET(server_of(model), KEEPER_CLEAR, keeper_range,
                                              segment->node.key, offset, size);

        return keeper_call(server_of(model), packet, on_cleared, 0, allocation);
}

static void on_copied(struct server *server, struct keeper_reply *reply) {
        struct segment *segment = TREE_FIND(&server->model.segments, reply->id, struct segment);

        if (reply->packet && segment && segment->move)
                move_segment_filled(&server->model, segment, reply->error);
}

static int copy_buffer(struct model *model, const struct buffer *buffer,
                       const struct segment *segment) {
        uint64_t from = buffer->segment->node.key, to = segment->node.key;
        bool to_card = !segment->parked_in;
        struct packet *packet = KEEPER_PACKET(
                server_of(model), KEEPER_COPY, keeper_copy, .card = to_card ? to : from,
                .host = to_card ? from : to, .size = buffer->size, .to_card = to_card);

        return keeper_call(server_of(model), packet, on_copied, to, NULL);
}

static int forget_session(struct model *model, struct session *session) {
        const struct user *user = session->user;
        int r = watches_end(server_of(model), session);

        if (r >= 0 && !session->is_child)
                r = keeper_stop_holding(server_of(model), session->node.key);
        if (r >= 0 && user_n_sessions(user) == 1)
                r = lock_file_remove(server_of(model), user);
        return r;
}

static void on_set_changed(struct model *model, const struct set *set) {
        struct server *server = server_of(model);

        wake_for_name(server, set->heap, set->name);
        watches_note_change(server, set_topic(server, set->heap->name, set->name));
}

const struct model_hooks keeper_hooks = {
        .create = create_segment,
        .destroy = destroy_segment,
        .clear = clear_range,
        .copy = copy_buffer,
        .forget = forget_session,
        .set_changed = on_set_changed,
        .examine_end = roster_examine_end,
        .channel_lost = roster_tell_loss,
        .forget_end = roster_forget_end,
        .forget_channel = roster_forget_channel,
};
