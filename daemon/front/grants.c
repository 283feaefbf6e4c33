/* SPDX-License-Identifier: MIT */
#include "daemon/front/grants.h"
#include "daemon/process.h"

struct cached_handle {
        struct tree_node node;
        struct list link;
        struct hal_handle handle;
};

static uint64_t key_of(const struct segment *segment, bool writable) {
        return segment->node.key * 2 + writable;
}

static struct cached_handle *find(struct server *server, const struct segment *segment,
                                  bool writable) {
        return TREE_FIND(&server->handles, key_of(segment, writable), struct cached_handle);
}

static void forget(struct server *server, struct cached_handle *cached) {
        if (!cached)
                return;
        tree_remove(&server->handles, &cached->node);
        list_remove(&cached->link);
        closep(&cached->handle.fd);
        free(cached);
}

void grants_remember(struct server *server, const struct segment *segment, bool writable,
                     struct hal_handle *handle) {
        struct cached_handle *cached = NULL;

        if (!device_has(segment->heap->device, HAL_ADMITS_PROCESSES) &&
            !find(server, segment, writable))
                cached = malloc(sizeof(*cached));
        if (!cached) {
                closep(&handle->fd);
                return;
        }

        if (server->handles.n_nodes >= server->handles_max)
                forget(server, LIST_FIRST(&server->handle_age, struct cached_handle, link));
        *cached =
                (struct cached_handle){ .node.key = key_of(segment, writable), .handle = *handle };
        handle->fd = -1;
        list_init(&cached->link);
        list_append(&server->handle_age, &cached->link);
        tree_insert(&server->handles, &cached->node);
}

const struct hal_handle *grants_recall(struct server *server, const struct segment *segment,
                                       bool writable) {
        struct cached_handle *cached = find(server, segment, writable);

        if (!cached)
                return NULL;
        list_append(&server->handle_age, &cached->link);
        return &cached->handle;
}

void grants_forget(struct server *server, const struct segment *segment) {
        forget(server, find(server, segment, false));
        forget(server, find(server, segment, true));
}

void grants_forget_all(struct server *server) {
        LIST_FOREACH (struct cached_handle, cached, &server->handle_age, link)
                forget(server, cached);
}

int grant_put(struct request *request, struct segment *segment, bool writable,
              const struct hal_handle *handle, struct error *error) {
        int r = handle->fd >= 0 ? packet_add_fd(request->reply, handle->fd) : 0;

        if (r >= 0)
                r = attachment_grant(&request->server->model, request->session, segment, writable);
        if (r < 0) {
                packet_fds_deinit(&request->reply->fds);
                return process_fail(error, r, "cannot hand over a segment");
        }

        request->receipt->granted = segment->node.key;
        wire_put(request_out(request), msg_grant, .segment = segment->node.key,
                 .heap = segment->heap->node.key, .size = segment->size,
                 .alignment = segment->alignment,
                 .guard_size = segment->guard ? segment->guard->guard_size : 0,
                 .home = segment->heap->device->hal_name.number, .writable = writable,
                 .has_fd = handle->fd >= 0, .handle = *handle);
        return 0;
}
