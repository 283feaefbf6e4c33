/* SPDX-License-Identifier: MIT */

/* Requests about buffers. */

#include <inttypes.h>

#include "base/clock.h"
#include "daemon/front/grants.h"
#include "daemon/front/handlers.h"
#include "daemon/model/allocation.h"
#include "daemon/model/guard.h"
#include "daemon/model/parking.h"

DEFINE_DECODER(msg_alloc);
DEFINE_DECODER(msg_number);
DEFINE_DECODER(msg_reference);

int find_buffer(struct request *request, uint64_t id, struct buffer **ret, struct error *error) {
        const struct session *session = request->session;
        const struct heap *heap;

        *ret = TREE_FIND(&request->model->buffers, id, struct buffer);
        if (!*ret)
                return fail(error, -ESTALE,
                            "there is no buffer %" PRIu64 ": shmctl buffers lists the live ones",
                            id);
        request_note_buffer(request, *ret);
        heap = (*ret)->segment->heap;
        if (!tree_find(&session->holds, id) && !heap_is_owned_by(heap, session->user) &&
            !(heap_permissions(request->model, heap, session) & MAY_READ))
                return fail(error, -EACCES,
                            "buffer %" PRIu64 " is in a heap that does not admit user %s", id,
                            USER_TEXT(request->model, session->identity.uid));
        return 0;
}

void put_buffer(struct wire *out, const struct buffer *buffer, bool writable,
                const struct device *device) {
        const struct segment *segment = buffer->segment;
        const struct device *home = segment->heap->device;

        if (device && device == segment_home(segment)->device)
                home = device;
        device = device ?: home;
        wire_put(out, msg_buffer, .id = buffer->node.key, .segment = segment->node.key,
                 .offset = buffer_offset(buffer), .size = buffer->size,
                 .flags = segment_flags_encode(segment->flags) | (writable ? 0 : PROTO_READ_ONLY),
                 .features = home->info.features, .allocator_pid = buffer->allocator_pid,
                 .device = device->name, .heap = segment->heap->name, .label = buffer->label,
                 .identity = device->info.identity);
}

int start_buffer_list(struct request *request, uint64_t flags, struct buffer *ret[],
                      struct error *error) {
        const struct receipt_item *items = request->receipt->items;
        const struct segment *tried = NULL;

        for (size_t i = 0; i < request->n_items; i++) {
                struct msg_reference reference = { items[i].buffer, items[i].writable };

                ret[i] = NULL;
                if (reference.buffer != 0 && reference_find(request->model, request->session,
                                                            &reference, &ret[i], error) < 0)
                        return error->code;
        }
        for (size_t i = 0; !(flags & PROTO_NO_MAP) && i < request->n_items; i++) {
                if (!ret[i] || ret[i]->segment == tried)
                        continue;
                if (grant_put_if_lacking(request, ret[i]->segment, items[i].writable))
                        return 0;
                tried = ret[i]->segment;
        }
        wire_put(request_out(request), msg_grant, .segment = 0);
        return 0;
}

int put_allocated(struct request *request, uint64_t flags, struct error *error) {
        struct buffer *buffers[PROTO_BATCH_MAX];
        int r = start_buffer_list(request, flags, buffers, error);
        for (size_t i = 0; r >= 0 && i < request->n_items; i++) {
                if (!buffers[i])
                        return request_fail_malformed(error);
                put_buffer(request_out(request), buffers[i], request->receipt->items[i].writable,
                           NULL);
        }
        return r;
}

static void on_allocated(void *userdata, const struct error *error) {
        struct request *request = userdata;

        request->allocation = NULL;
        request_continue(request, error);
}

int start_allocation(struct request *request, struct heap *heap, const struct msg_alloc *options,
                     struct allocation_flags flags, const uint64_t sizes[], struct error *error) {
        struct allocation *allocation;
        int r;

        r = request_check_may_wait(request, error);
        if (r >= 0)
                r = allocation_new(heap, request->receipt, options, flags, &allocation, error);
        if (r < 0)
                return r;

        for (size_t i = 0; i < request->n_items; i++)
                /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): n_items stays */
                allocation->items[i].size = sizes[i];
        allocation->deadline = request->deadline;
        allocation->done = on_allocated;
        allocation->userdata = request;
        request->allocation = allocation;
        allocation_start(request->model, allocation);
        return REQUEST_PENDING;
}

static int apply_alloc(struct request *request, struct error *error) {
        const struct msg_alloc *options = request->arguments;
        uint64_t sizes[PROTO_BATCH_MAX];
        struct msg_number size;
        struct heap *heap;
        int r;

        for (size_t i = 0; i < request->n_items; i++) {
                if (wire_record(&request->in, msg_number, &size) < 0)
                        return request_fail_malformed(error);
                sizes[i] = size.value;
        }
        r = allocation_check_request(options, error);
        if (r >= 0)
                r = request_resolve_heap(request, options->heap, &heap, error);
        if (r < 0 || request->n_items == 0)
                return r;
        return start_allocation(request, heap, options, allocation_flags_decode(options->flags),
                                sizes, error);
}

static int reply_alloc(struct request *request, struct error *error) {
        const struct msg_alloc *options = request->arguments;

        return put_allocated(request, options->flags, error);
}

/* Only an open with PROTO_AS_PARKED counts as a use and leaves a set parked. */
static bool may_map_parked(const struct request *request, const struct version *version) {
        const struct msg_reference *reference = request->arguments;
        const struct opening *opening =
                TREE_FIND(&request->session->openings, version->node.key, struct opening);

        return opening && opening_maps(opening) && !reference->writable;
}

/* Only one who has opened a set with that or with SHMC_NO_MAP can find it parked, or see it move.
 */
static int find_to_map(struct request *request, uint64_t segment, struct buffer **ret,
                       struct error *error) {
        int r = reference_find(request->model, request->session, request->arguments, ret, error);

        if (r < 0 || !(*ret)->segment->member.version)
                return r;
        if (((*ret)->segment->parked_in &&
             !may_map_parked(request, (*ret)->segment->member.version)) ||
            (segment != 0 && segment != (*ret)->segment->node.key))
                return fail(error, -ESTALE,
                            "the set has been parked: open it without `SHMC_NO_MAP`");
        if (!(*ret)->segment->flags.table)
                parking_keep(request->model, (*ret)->segment->member.version);
        return 0;
}

static int put_shared(struct request *request, const struct keeper_reply *reply,
                      struct error *error) {
        const struct msg_reference *reference = request->arguments;
        struct hal_handle handle;
        struct buffer *buffer;
        int r;

        r = find_to_map(request, reply->id, &buffer, error);
        if (r >= 0)
                r = keeper_read_handle(reply->packet, &handle, error);
        if (r < 0)
                return r;
        r = grant_put(request, buffer->segment, reference->writable, &handle, error);
        grants_remember(request->server, buffer->segment, reference->writable, &handle);
        return r;
}

static void on_shared(struct server *server, struct keeper_reply *reply) {
        struct request *request = request_take_answer(reply);
        struct error error;

        grants_note_answer(server);
        if (request)
                request_continue(request, put_shared(request, reply, &error) < 0 ? &error : NULL);
}

/* A grant lasts only if its reply arrives, so this request is all reply. */
static int reply_map(struct request *request, struct error *error) {
        const struct msg_reference *reference = request->arguments;
        struct server *server = request->server;
        struct packet *packet;
        struct buffer *buffer;
        int r;

        r = find_to_map(request, 0, &buffer, error);
        if (r < 0)
                return r;
        request_note_buffer(request, buffer);
        r = grant_put_remembered(request, buffer->segment, reference->writable, error);
        if (r != 0)
                return r < 0 ? r : 0;

        if (!grants_may_ask(server))
                return request_wait(request, &server->handle_waiters, NEVER);
        packet = KEEPER_PACKET(server, KEEPER_SHARE, keeper_share, buffer->segment->node.key,
                               request->session->node.key, reference->writable);
        r = request_ask_keeper(request, packet, on_shared, buffer->segment->node.key, error);
        server->n_handles_asked += r >= 0;
        return r;
}

static void on_checked(struct server *server, struct keeper_reply *reply) {
        struct segment *segment = TREE_FIND(&server->model.segments, reply->id, struct segment);
        struct request *request = request_take_answer(reply);
        struct msg_damage damage = {};
        struct keeper_damage found;
        struct error scratch;

        if (!request)
                return;
        wire_record(&reply->packet->payload, keeper_damage, &found);
        if (segment)
                damage = guard_report(&server->model, segment, found.n_bytes, found.first,
                                      found.last, &scratch);
        wire_record(request_out(request), msg_damage, &damage);
        request_continue(request, NULL);
}

static int reply_check(struct request *request, struct error *error) {
        const struct msg_number *id = request->arguments;
        struct packet *packet;
        struct buffer *buffer;
        int r;

        r = find_buffer(request, id->value, &buffer, error);
        if (r >= 0 && !tree_find(&request->session->holds, id->value))
                r = heap_check_access(request->model, buffer->segment->heap, request->session,
                                      MAY_READ, "check buffers in", error);
        if (r < 0)
                return r;

        if (segment_check(buffer->segment, error) < 0)
                return error->code;
        if (!buffer->segment->guard) {
                wire_put(request_out(request), msg_damage, .n_bytes = 0);
                return 0;
        }
        packet =
                KEEPER_PACKET(request->server, KEEPER_CHECK, msg_number, buffer->segment->node.key);
        return request_ask_keeper(request, packet, on_checked, buffer->segment->node.key, error);
}

const struct request_type buffer_requests[] = {
        { PACKET_ALLOC, "allocate", &msg_alloc_decoder, apply_alloc, reply_alloc,
          RECEIPT_PER_ITEM },
        { PACKET_MAP, "map a segment", &msg_reference_decoder, NULL, reply_map, RECEIPT },
        { PACKET_CHECK, "check a buffer", &msg_number_decoder, NULL, reply_check, NO_RECEIPT },
        {},
};
