/* SPDX-License-Identifier: MIT */

/* Caches the handles of segments, and writes them into replies as grants. */

#include "daemon/front/grants.h"
#include "daemon/common/process.h"

struct cached_handle {
        struct tree_node node;
        struct list link;
        struct hal_handle handle;
        struct shared_fd *shared; /* owns the descriptor, if there is one */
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
        shared_fd_unref(cached->shared);
        free(cached);
}

void grants_remember(struct server *server, const struct segment *segment, bool writable,
                     struct hal_handle *handle) {
        struct cached_handle *cached = NULL;
        struct shared_fd *shared = NULL;

        if (!device_has(segment->heap->device, HAL_ADMITS_PROCESSES) &&
            !find(server, segment, writable))
                cached = malloc(sizeof(*cached));
        if (!cached || (handle->fd >= 0 && !(shared = shared_fd_new(handle->fd)))) {
                free(cached);
                closep(&handle->fd);
                return;
        }

        if (server->handles.n_nodes >= server->handles_max)
                forget(server, LIST_FIRST(&server->handle_age, struct cached_handle, link));
        *cached = (struct cached_handle){ .node.key = key_of(segment, writable),
                                          .handle = *handle,
                                          .shared = shared };
        handle->fd = -1;
        list_add(&server->handle_age, &cached->link);
        tree_insert(&server->handles, &cached->node);
}

void grants_forget(struct server *server, const struct segment *segment) {
        forget(server, find(server, segment, false));
        forget(server, find(server, segment, true));
}

void grants_forget_all(struct server *server) {
        LIST_FOREACH (struct cached_handle, cached, &server->handle_age, link)
                forget(server, cached);
}

static int put(struct request *request, struct segment *segment, bool writable,
               const struct hal_handle *handle, struct shared_fd *shared, struct error *error) {
        int r = 0;

        if (shared)
                packet_share_fd(request->reply, shared);
        else if (handle->fd >= 0)
                r = packet_add_fd(request->reply, handle->fd);
        if (r >= 0)
                r = attachment_grant(request->model, request->session, segment, writable);
        if (r < 0) {
                packet_drop_fds(request->reply);
                return process_fail(error, r, "cannot hand over a segment");
        }

        request->granted = segment->node.key;
        wire_put(request_out(request), msg_grant, .segment = segment->node.key,
                 .heap = segment->heap->node.key, .size = segment->size,
                 .alignment = segment->alignment,
                 .guard_size = segment->guard ? segment->guard->guard_size : 0,
                 .home = segment_home(segment)->device->hal_name.number, .writable = writable,
                 .has_fd = handle->fd >= 0, .handle = *handle);
        return 0;
}

int grant_put(struct request *request, struct segment *segment, bool writable,
              const struct hal_handle *handle, struct error *error) {
        return put(request, segment, writable, handle, NULL, error);
}

int grant_put_remembered(struct request *request, struct segment *segment, bool writable,
                         struct error *error) {
        struct cached_handle *cached = find(request->server, segment, writable);

        if (!cached)
                return 0;
        list_append(&request->server->handle_age, &cached->link);
        return put(request, segment, writable, &cached->handle, cached->shared, error) ?: 1;
}

bool grant_put_if_lacking(struct request *request, struct segment *segment, bool writable) {
        const struct attachment *attachment =
                TREE_FIND(&request->session->attachments, segment->node.key, struct attachment);
        struct error ignored;

        return !(attachment && attachment->has_access[writable]) &&
               grant_put_remembered(request, segment, writable, &ignored) > 0;
}

void grants_note_answer(struct server *server) {
        if (--server->n_handles_asked <= server->queued_fds_max / 2)
                requests_wake(&server->handle_waiters);
}
