/* SPDX-License-Identifier: MIT */

/* Requests about buffers. */

#include <inttypes.h>

#include "daemon/front/grants.h"
#include "daemon/front/keeper-link.h"
#include "daemon/model/allocation.h"
#include "daemon/model/guard.h"

int find_buffer(struct request *request, uint64_t id, struct buffer **ret, struct error *error) {
        const struct session *session = request->session;
        const struct heap *heap;

        *ret = TREE_FIND(&request->server->model.buffers, id, struct buffer);
        if (!*ret)
                return fail(error, -ESTALE,
                            "there is no buffer %" PRIu64 ": shmctl buffers lists the live ones",
                            id);
        request_note_buffer(request, *ret);
        heap = (*ret)->segment->heap;
        if (!tree_find(&session->holds, id) && heap->settings.uid != session->identity.uid &&
            !(heap_permissions(&request->server->model, heap, session) & MAY_READ))
                return fail(error, -EACCES,
                            "buffer %" PRIu64 " is in a heap that does not admit user %s", id,
                            USER_TEXT(request->server->model.config, session->identity.uid));
        return 0;
}

static int find_reference(struct request *request, const struct receipt_item *item,
                          struct buffer **ret, struct error *error) {
        *ret = (struct buffer *)item->fresh;
        return *ret ? 0
                    : reference_find(&request->server->model, request->session,
                                     &(struct msg_reference){ item->buffer, item->writable }, ret,
                                     error);
}

static void put_tail(struct buffer_list *list, const struct buffer *buffer, bool writable) {
        const struct heap *heap = buffer->segment->heap;
        const struct device *device = list->device ?: heap->device;
        struct wire *out = request_out(list->request);

        if (list->pattern && list->writable == writable &&
            buffers_are_alike(list->pattern, buffer)) {
                uint8_t *place = wire_advance(out, list->tail_size);

                if (place)
                        memcpy(place, out->data + list->tail_start, list->tail_size);
                return;
        }

        list->pattern = buffer;
        list->writable = writable;
        list->tail_start = out->position;
        msg_buffer_tail_fields(out, &(struct msg_buffer){ .flags = buffer->segment->flags |
                                                                   (writable ? 0 : PROTO_READ_ONLY),
                                                          .features = heap->device->info.features,
                                                          .allocator_pid = buffer->allocator_pid,
                                                          .device = device->name,
                                                          .heap = heap->name,
                                                          .label = buffer->label,
                                                          .identity = device->info.identity });
        list->tail_size = out->position - list->tail_start;
}

int put_buffer(struct buffer_list *list, const struct receipt_item *item, struct error *error) {
        struct wire *out = request_out(list->request);
        struct msg_buffer head;
        struct buffer *buffer;
        size_t mark;
        int r;

        r = find_reference(list->request, item, &buffer, error);
        if (r < 0)
                return r;
        head.id = buffer->node.key;
        head.segment = buffer->segment->node.key;
        head.offset = buffer_offset(buffer);
        head.size = buffer->size;

        mark = wire_record_open(out);
        msg_buffer_head_fields(out, &head);
        put_tail(list, buffer, item->writable);
        wire_record_close(out, mark);
        return 0;
}

static bool grant_if_lacking(struct request *request, struct segment *segment, bool writable) {
        const struct attachment *attachment =
                TREE_FIND(&request->session->attachments, segment->node.key, struct attachment);
        struct error ignored;

        return !(attachment && attachment->has_access[writable]) &&
               grant_put_remembered(request, segment, writable, &ignored) > 0;
}

void put_first_grant(struct request *request, const struct receipt_item items[], size_t n) {
        const struct segment *tried = NULL;
        struct buffer *buffer;
        struct error ignored;

        for (size_t i = 0; !(request->flags & PROTO_NO_MAP) && i < n; i++) {
                if (items[i].buffer == 0 ||
                    find_reference(request, &items[i], &buffer, &ignored) < 0 ||
                    buffer->segment == tried)
                        continue;
                if (grant_if_lacking(request, buffer->segment, items[i].writable))
                        return;
                tried = buffer->segment;
        }
        wire_put(request_out(request), msg_grant, .segment = 0);
}

static int put_allocated(struct request *request, struct error *error) {
        struct buffer_list list = { .request = request };
        int r = 0;

        put_first_grant(request, request->receipt->items, request->receipt->n_items);
        for (size_t i = 0; r >= 0 && i < request->receipt->n_items; i++)
                r = put_buffer(&list, &request->receipt->items[i], error);
        return r;
}

static void on_allocated(void *userdata, const struct error *error) {
        struct request *request = userdata;
        struct error late;

        request->allocation = NULL;
        if (!error && put_allocated(request, &late) < 0)
                error = &late;
        request_finish(request, error);
}

int start_allocation(struct request *request, struct heap *heap, const struct msg_alloc *options,
                     const uint64_t sizes[], size_t n, struct error *error) {
        struct allocation *allocation;
        int r;

        if (request->repeated || n == 0)
                return put_allocated(request, error);
        r = request_check_may_wait(request, error);
        if (r >= 0)
                r = allocation_new(heap, request->receipt, options, &request->allocation, error);
        if (r < 0)
                return r;

        allocation = request->allocation;
        for (size_t i = 0; i < n; i++)
                allocation->items[i].size = sizes[i];
        allocation->deadline = request->deadline;
        allocation->done = on_allocated;
        allocation->userdata = request;
        allocation_start(&request->server->model, allocation);
        return REQUEST_PENDING;
}

int handle_alloc(struct request *request, struct error *error) {
        uint64_t sizes[PROTO_BATCH_MAX];
        struct msg_alloc options;
        struct heap *heap = NULL;
        int n, r;

        wire_record(&request->in, msg_alloc, &options);
        request->flags = options.flags;
        n = request_count_items(request, error);
        if (n < 0)
                return n;
        for (int i = 0; i < n; i++) {
                struct msg_number size;

                if (wire_record(&request->in, msg_number, &size) < 0)
                        return request_fail_malformed(error);
                sizes[i] = size.value;
        }

        r = allocation_check_request(&options, error);
        if (r >= 0)
                r = request_take_receipt(request, (size_t)n, error);
        if (r >= 0 && !request->repeated)
                r = request_resolve_heap(request, options.heap, &heap, error);
        return r < 0 ? r : start_allocation(request, heap, &options, sizes, (size_t)n, error);
}

static int put_shared(struct request *request, struct keeper_reply *reply, struct error *error) {
        struct msg_reference reference = { reply->id, !(request->flags & PROTO_READ_ONLY) };
        struct hal_handle handle;
        struct buffer *buffer;
        int r;

        r = reference_find(&request->server->model, request->session, &reference, &buffer, error);
        if (r >= 0)
                r = keeper_read_handle(reply->packet, &handle, error);
        if (r < 0)
                return r;
        r = grant_put(request, buffer->segment, reference.writable, &handle, error);
        grants_remember(request->server, buffer->segment, reference.writable, &handle);
        return r;
}

static void on_shared(struct server *server, struct keeper_reply *reply) {
        struct request *request = reply->pointer;
        struct error error;

        if (--server->n_shares <= server->queued_fds_max / 2)
                LIST_FOREACH (struct request, waiting, &server->share_waiters, link)
                        request_run_again(waiting);
        if (request_resume(request))
                request_finish(request, reply->error
                                                ?: put_shared(request, reply, &error) < 0 ? &error
                                                                                          : NULL);
}

int handle_map(struct request *request, struct error *error) {
        struct msg_reference reference;
        struct packet *packet;
        struct buffer *buffer;
        int r;

        if (wire_record(&request->in, msg_reference, &reference) < 0)
                return request_fail_malformed(error);
        r = reference_find(&request->server->model, request->session, &reference, &buffer, error);
        if (r >= 0)
                r = request_take_receipt(request, 0, error);
        if (r < 0)
                return r;
        request_note_buffer(request, buffer);

        r = grant_put_remembered(request, buffer->segment, reference.writable, error);
        if (r != 0)
                return r < 0 ? r : 0;

        /* Each answer takes one of the keeper's descriptors until it has been sent. */
        if (request->server->n_shares >= request->server->queued_fds_max) {
                list_append(&request->server->share_waiters, &request->link);
                return REQUEST_AGAIN;
        }
        request->flags = reference.writable ? 0 : PROTO_READ_ONLY;
        packet = keeper_packet(request->server, KEEPER_SHARE);
        if (packet)
                wire_put(&packet->wire, keeper_share, buffer->segment->node.key,
                         request->session->node.key, reference.writable);
        r = request_ask_keeper(request, packet, on_shared, reference.buffer, error);
        request->server->n_shares += r >= 0;
        return r;
}

static void on_checked(struct server *server, struct keeper_reply *reply) {
        struct segment *segment = TREE_FIND(&server->model.segments, reply->id, struct segment);
        struct request *request = reply->pointer;
        struct msg_damage damage = {};
        struct keeper_damage found;
        struct error scratch;

        if (!request_resume(request))
                return;
        if (!reply->error && segment) {
                wire_record(&reply->packet->payload, keeper_damage, &found);
                damage = guard_report(&server->model, segment, found.n_bytes, found.first,
                                      found.last, &scratch);
        }
        wire_record(request_out(request), msg_damage, &damage);
        request_finish(request, reply->error);
}

int handle_check(struct request *request, struct error *error) {
        struct packet *packet;
        struct buffer *buffer;
        struct msg_number id;
        int r;

        if (wire_record(&request->in, msg_number, &id) < 0)
                return request_fail_malformed(error);
        r = find_buffer(request, id.value, &buffer, error);
        if (r >= 0 && !tree_find(&request->session->holds, id.value))
                r = heap_check_access(&request->server->model, buffer->segment->heap,
                                      request->session, MAY_READ, "check buffers in", error);
        if (r < 0)
                return r;

        if (!buffer->segment->guard) {
                wire_put(request_out(request), msg_damage, .n_bytes = 0);
                return 0;
        }
        packet = keeper_packet(request->server, KEEPER_CHECK);
        if (packet)
                wire_put(&packet->wire, msg_number, buffer->segment->node.key);
        return request_ask_keeper(request, packet, on_checked, buffer->segment->node.key, error);
}
