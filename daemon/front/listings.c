/* SPDX-License-Identifier: MIT */

/* Requests that only look. A list comes in pages, and shows what the caller's heaps admit it to. */

#include "base/clock.h"
#include "daemon/front/devices.h"
#include "daemon/front/handlers.h"
#include "daemon/model/channel.h"
#include "daemon/model/parking.h"
#include "daemon/model/resident.h"
#include "daemon/model/set-aside.h"
#include "proto/tenants.h"

#define PAGE_BYTES (32 * KIB)
#define PAGE_SCANNED_MAX 1024

DEFINE_DECODER(msg_list);

static bool may_read_heap(const struct request *request, const struct heap *heap) {
        return heap_permissions(request->model, heap, request->session) & MAY_READ;
}

/* @only_heap is NULL for any. */
static bool shows_heap(const struct request *request, const struct heap *heap,
                       const struct heap *only_heap) {
        return (!only_heap || heap == only_heap) && !heap->removed && may_read_heap(request, heap);
}

static bool may_see_session(const struct request *request, const struct session *session) {
        return !session->ended && (session->user == request->user ||
                                   session_is_administrator(request->model, request->session));
}

static int reply_status(struct request *request, struct error *error) {
        struct server *server = request->server;
        struct model *model = &server->model;
        char default_device[HAL_NAME_MAX];
        struct msg_status status = {
                .version = PACKAGE_VERSION,
                .default_device = default_device,
                .pid = (uint32_t)getpid(),
                .keeper_pid = (uint32_t)server->keeper.pid,
                .uptime_usec = now_usec() - server->started,
                .state_size = server->state.current.length,
                .is_administrator = session_is_administrator(model, request->session),
                .caller_pid = request->session->identity.pid,
                .n_restarts = server->n_restarts,
                .n_keeper_restarts = server->keeper.n_restarts,
                .keeper_version = server->keeper.version,
                .keeper_problem = server->keeper.problem,
        };

        for (size_t i = 0; status.is_administrator && i < PROTO_N_REFUSALS; i++)
                status.n_refusals[i] = server->n_refusals[i];
        hal_name_format(model->config->default_device, default_device);
        status.n_clients =
                status.is_administrator ? model->sessions.n_nodes : user_n_sessions(request->user);
        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (shows_heap(request, heap, NULL)) {
                        status.n_heaps++;
                        status.n_buffers += heap->n_buffers;
                        status.reserved += heap->reserved;
                        status.used += heap->used;
                }
        wire_record(request_out(request), msg_status, &status);
        return 0;
}

typedef void put_row_fn(struct request *request, struct tree_node *node, const void *filter);

static int put_page(struct request *request, const struct tree *tree, put_row_fn *put_row,
                    const void *filter) {
        const struct msg_list *options = request->arguments;
        struct tree_node *node = tree_from(tree, options->cursor);
        struct wire *out = request_out(request);
        size_t start = out->position, end;

        wire_put(out, msg_number, 0);
        for (int i = 0; node && i < PAGE_SCANNED_MAX && out->position < PAGE_BYTES; i++) {
                put_row(request, node, filter);
                node = tree_after(tree, node->key);
        }

        end = out->position;
        out->position = start;
        wire_put(out, msg_number, node ? node->key : 0);
        out->position = end;
        return 0;
}

static void put_heap_row(struct request *request, struct tree_node *node, const void *only_heap) {
        const struct heap *heap = CONTAINER_OF(node, struct heap, node);

        if (shows_heap(request, heap, only_heap))
                put_heap(request, heap);
}

static void put_client_row(struct request *request, struct tree_node *node, const void *filter) {
        const struct session *session = CONTAINER_OF(node, struct session, node);
        const struct client *client = session->front;

        if (may_see_session(request, session))
                wire_put(request_out(request), msg_client, .id = session->node.key,
                         .pid = session->identity.pid, .uid = session->identity.uid,
                         .name = session->name, .n_buffers = session->holds.n_nodes,
                         .n_bytes = session->n_bytes,
                         .connected = session->is_child || (client && client->connection),
                         .age_usec = model_id_age(session->node.key));
}

static int list_clients(struct request *request, struct error *error) {
        return put_page(request, &request->model->sessions, put_client_row, NULL);
}

static void put_holder(struct request *request, const struct session *session,
                       const uint32_t n_references[2]) {
        struct msg_holder holder = describe_client(request, session);

        holder.n_writable = n_references[true];
        holder.n_read_only = n_references[false];
        wire_record(request_out(request), msg_holder, &holder);
}

static void put_mapper(struct request *request, const struct attachment *attachment) {
        put_holder(request, attachment->session,
                   (uint32_t[]){ attachment->has_access[false], attachment->has_access[true] });
}

static void put_buffer_row(struct request *request, struct tree_node *node, const void *only_heap) {
        const struct buffer *buffer = CONTAINER_OF(node, struct buffer, node);
        const struct heap *heap = segment_home(buffer->segment);
        const struct version *version = buffer->segment->member.version;
        uint32_t n_holders = 0, n_listed = 0;

        if (!shows_heap(request, heap, only_heap) || buffer->segment->is_lost)
                return;
        BUFFER_FOREACH_HOLD (hold, buffer)
                n_holders++;

        wire_put(request_out(request), msg_buffer_row, .id = buffer->node.key,
                 .segment = buffer->segment->node.key, .offset = buffer_offset(buffer),
                 .size = buffer->size,
                 .flags = segment_flags_encode(buffer->segment->flags) |
                          (buffer->segment->has_slots ? PROTO_SLOTS : 0),
                 .allocator_pid = user_may_see(request->user, buffer->segment->user)
                                          ? buffer->allocator_pid
                                          : 0,
                 .device = heap->device->name, .heap = heap->name, .label = buffer->label,
                 .n_tokens = buffer->n_tokens, .n_holding_tokens = buffer->n_keeping_tokens,
                 .version = version ? version->node.key : 0,
                 .footprint = buffer->segment->flags.packed
                                      ? packed_size(heap->device, buffer->size)
                                      : buffer->segment->size,
                 .age_usec = model_id_age(buffer->node.key),
                 .set = version ? version->set->name : NULL, .n_holders = n_holders,
                 .n_listed = (uint32_t)min_u64(n_holders, PROTO_HOLDERS_LISTED_MAX));
        BUFFER_FOREACH_HOLD (hold, buffer)
                if (n_listed++ < PROTO_HOLDERS_LISTED_MAX)
                        put_holder(request, hold->session, hold->n_references);
}

static void put_set_row(struct request *request, struct tree_node *node, const void *only_heap) {
        const struct version *version = CONTAINER_OF(node, struct version, node);
        const struct set *set = version->set;
        uint32_t n_holders = 0, n_listed = 0;

        if (!shows_heap(request, set->heap, only_heap))
                return;
        LIST_FOREACH (struct opening, opening, &version->openings, version_link)
                n_holders++;

        wire_put(request_out(request), msg_set_row, .id = version->node.key, .name = set->name,
                 .heap = set->heap->name, .device = set->heap->device->name,
                 .fingerprint = version->fingerprint, .version = version->number,
                 .size = version->size, .n_buffers = version->members.n_nodes,
                 .n_entries = version->n_entries,
                 .state = version == set->draft    ? PROTO_VERSION_DRAFT
                          : version == set->newest ? PROTO_VERSION_NEWEST
                                                   : PROTO_VERSION_OLD,
                 .writable = version->writable, .place = parking_place(version),
                 .refusal = version->refusal ? version->refusal->text : NULL,
                 .n_holders = n_holders,
                 .n_listed = (uint32_t)min_u64(n_holders, PROTO_HOLDERS_LISTED_MAX));
        LIST_FOREACH (struct opening, opening, &version->openings, version_link)
                if (n_listed++ < PROTO_HOLDERS_LISTED_MAX)
                        put_holder(request, opening->session, opening->n_references);
}

static uint32_t segment_row_state(const struct segment *segment) {
        if (segment->state != SEGMENT_READY)
                return segment->state == SEGMENT_DYING ? PROTO_SEGMENT_DYING
                                                       : PROTO_SEGMENT_CREATING;
        if (segment->n_buffers > 0)
                return PROTO_SEGMENT_USED;
        return segment_is_pinned_by_mappings(segment) && !list_is_empty(&segment->attachments)
                       ? PROTO_SEGMENT_CACHED
                       : PROTO_SEGMENT_IDLE;
}

/* Those of removed heaps too, since they still take a device's memory. */
static void put_segment_row(struct request *request, struct tree_node *node,
                            const void *only_heap) {
        const struct segment *segment = CONTAINER_OF(node, struct segment, node);
        const struct heap *heap = segment_home(segment);
        uint32_t state = segment_row_state(segment), n_holders = 0, n_listed = 0;

        if ((only_heap && heap != only_heap) || !may_read_heap(request, heap) || segment->is_lost)
                return;
        if (state == PROTO_SEGMENT_CACHED)
                LIST_FOREACH (struct attachment, attachment, &segment->attachments, segment_link)
                        n_holders++;

        wire_put(request_out(request), msg_segment_row, .id = segment->node.key,
                 .size = segment->size, .flags = segment_flags_encode(segment->flags),
                 .n_buffers = segment->n_buffers, .device = heap->device->name, .heap = heap->name,
                 .state = state, .retired = segment->span.retired, .heap_removed = heap->removed,
                 .n_holders = n_holders,
                 .n_listed = (uint32_t)min_u64(n_holders, PROTO_HOLDERS_LISTED_MAX));
        LIST_FOREACH (struct attachment, attachment, &segment->attachments, segment_link) {
                if (n_listed++ == min_u64(n_holders, PROTO_HOLDERS_LISTED_MAX))
                        break;
                put_mapper(request, attachment);
        }
}

/* Buffers, versions and segments never share an id. */
static void put_holder_row(struct request *request, struct tree_node *node, const void *id) {
        const struct session *session = CONTAINER_OF(node, struct session, node);
        uint64_t key = *(const uint64_t *)id;
        const struct hold *hold = TREE_FIND(&session->holds, key, struct hold);
        const struct opening *opening = TREE_FIND(&session->openings, key, struct opening);
        const struct attachment *mapping = TREE_FIND(&session->attachments, key, struct attachment);

        if (hold && shows_heap(request, hold->buffer->segment->heap, NULL))
                put_holder(request, session, hold->n_references);
        else if (opening && shows_heap(request, opening->version->set->heap, NULL))
                put_holder(request, session, opening->n_references);
        else if (mapping && segment_row_state(mapping->segment) == PROTO_SEGMENT_CACHED &&
                 may_read_heap(request, mapping->segment->heap))
                put_mapper(request, mapping);
}

/* By session, because a place in a list of holders would not last from one page to the next. */
static int list_holders(struct request *request, struct error *error) {
        struct msg_number id;

        if (wire_record(&request->in, msg_number, &id) < 0)
                return request_fail_malformed(error);
        return put_page(request, &request->model->sessions, put_holder_row, &id.value);
}

static int list_by_heap(struct request *request, const struct tree *tree, put_row_fn *put_row,
                        struct error *error) {
        const struct msg_list *options = request->arguments;
        struct heap *heap = NULL;
        int r;

        r = *options->heap ? request_resolve_heap(request, options->heap, &heap, error) : 0;
        if (r >= 0 && heap)
                r = heap_check_access(request->model, heap, request->session, MAY_READ, "look at",
                                      error);
        return r < 0 ? r : put_page(request, tree, put_row, heap);
}

static int list_heaps(struct request *request, struct error *error) {
        return list_by_heap(request, &request->model->heaps, put_heap_row, error);
}

static int list_segments(struct request *request, struct error *error) {
        return list_by_heap(request, &request->model->segments, put_segment_row, error);
}

static int list_buffers(struct request *request, struct error *error) {
        return list_by_heap(request, &request->model->buffers, put_buffer_row, error);
}

static int list_sets(struct request *request, struct error *error) {
        return list_by_heap(request, &request->model->versions, put_set_row, error);
}

static void put_channel_row(struct request *request, struct tree_node *node,
                            const void *only_heap) {
        const struct channel *channel = CONTAINER_OF(node, struct channel, node);

        if (shows_heap(request, channel->heap, only_heap))
                put_channel(request, channel);
}

static int list_channels(struct request *request, struct error *error) {
        return list_by_heap(request, &request->model->channels, put_channel_row, error);
}

static void put_tenant_row(struct request *request, struct tree_node *node, const void *filter) {
        const struct tenant *tenant = CONTAINER_OF(node, struct tenant, node);

        if (tenant == request->user->tenant ||
            session_is_administrator(request->model, request->session))
                put_tenant(request, tenant);
}

static int list_tenants(struct request *request, struct error *error) {
        return put_page(request, &request->model->tenants, put_tenant_row, NULL);
}

static void put_resident_row(struct request *request, struct tree_node *node, const void *filter) {
        const struct resident *resident = CONTAINER_OF(node, struct resident, node);
        const struct model *model = request->model;
        const struct version *newest;
        const struct heap *heap;
        struct error reason;
        uint32_t state;

        if (!resident->config)
                return;
        heap = heap_find(model, resident->config->heap);
        if (heap ? !may_read_heap(request, heap)
                 : !session_is_administrator(model, request->session))
                return;
        newest = resident_find_newest(model, resident);
        state = resident_state(model, resident, &reason);
        wire_put(request_out(request), msg_resident, .name = resident->name,
                 .heap = resident->config->heap, .path = resident->config->path,
                 .reason = reason.text, .state = state, .version = newest ? newest->number : 0);
}

static int list_residents(struct request *request, struct error *error) {
        return put_page(request, &request->model->residents, put_resident_row, NULL);
}

static void put_device_row(struct request *request, struct tree_node *node, const void *filter) {
        const struct device *device = CONTAINER_OF(node, struct device, node);

        wire_put(request_out(request), msg_device, .name = device->name,
                 .model = device->info.model, .driver = device->info.driver,
                 .route = device->info.route, .problem = device->problem, .state = device->state,
                 .features = device->info.features, .total = device->info.total,
                 .free = device->free, .capacity = device->capacity, .reserved = device->reserved,
                 .granularity = device->info.granularity, .dying = device->dying,
                 .identity = device->info.identity, .driver_pid = device->driver.pid,
                 .driver_is_old = device->driver.is_old, .n_restarts = device->driver.n_restarts,
                 .set_aside = device_set_aside(device, NULL, ROOM_NOW));
}

/* The first page waits for fresh figures, unless its user may not wait. */
static int refresh_devices(struct request *request, struct error *error) {
        const struct msg_list *options = request->arguments;

        if (options->cursor != 0 || request_check_may_wait(request, error) < 0)
                return 0;
        return devices_query_for(request);
}

/* A driver that cannot even list its cards gets one row, named for its kind. */
static int list_devices(struct request *request, struct error *error) {
        const struct msg_list *options = request->arguments;
        const struct kind *kinds = request->model->kinds;

        put_page(request, &request->model->devices, put_device_row, NULL);
        for (size_t i = 0; options->cursor == 0 && i < HAL_N_KINDS; i++)
                if (kind_is_broken(&kinds[i].problem) && !kind_has_devices(request->model, i))
                        wire_put(request_out(request), msg_device, .name = hal_kind_name(i),
                                 .problem = kinds[i].problem.text, .state = PROTO_DEVICE_FAILED);
        return 0;
}

const struct request_type listing_requests[] = {
        { PACKET_STATUS, "report", NULL, NULL, reply_status, NO_RECEIPT },
        { PACKET_LIST_DEVICES, "list devices", &msg_list_decoder, refresh_devices, list_devices,
          NO_RECEIPT },
        { PACKET_LIST_HEAPS, "list heaps", &msg_list_decoder, NULL, list_heaps, NO_RECEIPT },
        { PACKET_LIST_BUFFERS, "list buffers", &msg_list_decoder, NULL, list_buffers, NO_RECEIPT },
        { PACKET_LIST_CLIENTS, "list clients", &msg_list_decoder, NULL, list_clients, NO_RECEIPT },
        { PACKET_LIST_SETS, "list sets", &msg_list_decoder, NULL, list_sets, NO_RECEIPT },
        { PACKET_LIST_SEGMENTS, "list segments", &msg_list_decoder, NULL, list_segments,
          NO_RECEIPT },
        { PACKET_LIST_HOLDERS, "list holders", &msg_list_decoder, NULL, list_holders, NO_RECEIPT },
        { PACKET_LIST_TENANTS, "list tenants", &msg_list_decoder, NULL, list_tenants, NO_RECEIPT },
        { PACKET_LIST_RESIDENTS, "list configured sets", &msg_list_decoder, NULL, list_residents,
          NO_RECEIPT },
        { PACKET_LIST_CHANNELS, "list channels", &msg_list_decoder, NULL, list_channels,
          NO_RECEIPT },
        {},
};
