/* SPDX-License-Identifier: MIT */

/* Requests about heaps. */

#include "base/text.h"
#include "daemon/front/request.h"
#include "daemon/model/heap-rules.h"

static int begin_change(struct request *request, const char *name, struct error *error) {
        if (request->in.error)
                return request_fail_malformed(error);
        if (heap_name_check(name, error) >= 0)
                text_copy(request->heap, sizeof(request->heap), name);
        return request_take_receipt(request, 0, error);
}

int handle_heap_create(struct request *request, struct error *error) {
        struct msg_heap_create heap;
        int r;

        wire_record(&request->in, msg_heap_create, &heap);
        r = begin_change(request, heap.name, error);
        if (r < 0 || request->repeated)
                return r;
        return heap_create(&request->server->model, request->session, &heap, error);
}

int handle_heap_remove(struct request *request, struct error *error) {
        struct msg_text name;
        int r;

        wire_record(&request->in, msg_text, &name);
        r = begin_change(request, name.value, error);
        if (r < 0 || request->repeated)
                return r;
        return heap_remove(&request->server->model, request->session, name.value, error);
}

void put_heap(struct wire *out, const struct heap *heap) {
        wire_put(out, msg_heap, .name = heap->name, .device = heap->device->name,
                 .flags = heap->settings.flags, .max_size = heap_max_size(heap),
                 .reserved = heap->reserved, .used = heap->used, .n_buffers = heap->n_buffers,
                 .n_segments = heap->n_segments, .uid = heap->settings.uid,
                 .gid = heap->settings.gid, .mode = heap->settings.mode,
                 .counters = heap->counters);
}

int handle_heap_info(struct request *request, struct error *error) {
        struct msg_text name;
        struct heap *heap;
        int r;

        if (wire_record(&request->in, msg_text, &name) < 0)
                return request_fail_malformed(error);
        r = request_resolve_heap(request, name.value, &heap, error);
        if (r < 0)
                return r;
        r = heap_check_access(&request->server->model, heap, request->session, MAY_READ, "look at",
                              error);
        if (r < 0)
                return r;
        put_heap(request_out(request), heap);
        return 0;
}
