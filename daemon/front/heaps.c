/* SPDX-License-Identifier: MIT */

/* Requests about heaps. */

#include "base/text.h"
#include "daemon/front/handlers.h"
#include "daemon/model/heap-rules.h"
#include "daemon/model/set-aside.h"

DEFINE_DECODER(msg_heap_create);
DEFINE_DECODER(msg_text);

static void note_name(struct request *request, const char *name, struct error *scratch) {
        if (heap_name_check(name, scratch) >= 0)
                text_copy(request->heap, sizeof(request->heap), name);
}

static int apply_create(struct request *request, struct error *error) {
        const struct msg_heap_create *heap = request->arguments;
        struct msg_heap_users users = { "", "" };

        note_name(request, heap->name, error);
        if (request->type->packet == PACKET_HEAP_CREATE_WITH &&
            wire_record(&request->in, msg_heap_users, &users) < 0)
                return request_fail_malformed(error);
        return heap_create(request->model, request->session, heap, &users, error);
}

static int apply_remove(struct request *request, struct error *error) {
        const struct msg_text *name = request->arguments;

        note_name(request, name->value, error);
        return heap_remove(request->model, request->session, name->value, error);
}

void put_heap(struct request *request, const struct heap *heap) {
        /* A tenant does not learn who the others are. */
        bool is_told = !request->user->tenant;

        wire_put(request_out(request), msg_heap, .name = heap->name, .device = heap->device->name,
                 .flags = heap_flags_encode(heap->settings.flags) & PROTO_PUBLIC_FLAGS,
                 .max_size = heap_max_size(heap), .reserved = heap->reserved, .used = heap->used,
                 .n_buffers = heap->n_buffers, .n_segments = heap->n_segments,
                 .uid = heap->settings.uid, .gid = heap->settings.gid, .mode = heap->settings.mode,
                 .counters = heap->counters, .min_size = heap_min_size(heap),
                 .tenant = is_told || heap_is_owned_by(heap, request->user) ? heap->settings.tenant
                                                                            : NULL,
                 .readers = is_told ? heap->settings.readers : NULL);
}

static int reply_info(struct request *request, struct error *error) {
        const struct msg_text *name = request->arguments;
        struct heap *heap;
        int r;

        r = request_resolve_heap(request, name->value, &heap, error);
        if (r >= 0)
                r = heap_check_access(request->model, heap, request->session, MAY_READ, "look at",
                                      error);
        if (r >= 0)
                put_heap(request, heap);
        return r;
}

const struct request_type heap_requests[] = {
        { PACKET_HEAP_CREATE, "create a heap", &msg_heap_create_decoder, apply_create, NULL,
          RECEIPT },
        { PACKET_HEAP_CREATE_WITH, "create a heap", &msg_heap_create_decoder, apply_create, NULL,
          RECEIPT },
        { PACKET_HEAP_REMOVE, "remove a heap", &msg_text_decoder, apply_remove, NULL, RECEIPT },
        { PACKET_HEAP_INFO, "describe a heap", &msg_text_decoder, NULL, reply_info, NO_RECEIPT },
        {},
};
