/* SPDX-License-Identifier: MIT */

/* The loader's requests: for the next resident set to load, and to say how that went. */

#include <fcntl.h>

#include "daemon/common/process.h"
#include "daemon/front/handlers.h"
#include "daemon/front/residents.h"
#include "daemon/model/resident.h"

DEFINE_DECODER(msg_load_result);

void loaders_wake(struct server *server) {
        server->model.has_news_for_loader = false;
        closep(&server->loader_pipe[0]);
        closep(&server->loader_pipe[1]);
        server->loader_pipe[0] = server->loader_pipe[1] = -1;
}

static int check_loader(const struct request *request, struct error *error) {
        return session_check_administrator(request->model, request->session,
                                           "load the configured sets", error);
}

static int put_pipe(struct request *request, struct error *error) {
        struct server *server = request->server;
        int r;

        if (server->model.has_news_for_loader)
                loaders_wake(server);
        r = server->loader_pipe[0] < 0 && pipe2(server->loader_pipe, O_CLOEXEC) < 0
                    ? negative_errno()
                    : packet_add_fd(request->reply, server->loader_pipe[0]);
        wire_put(request_out(request), msg_load, .id = 0);
        return r < 0 ? process_fail(error, r, "cannot have the loader wait") : 0;
}

static int reply_next(struct request *request, struct error *error) {
        const struct resident *resident;
        int r = check_loader(request, error);

        if (r < 0)
                return r;
        resident = residents_take(request->model, request->session);
        if (!resident)
                return put_pipe(request, error);
        wire_put(request_out(request), msg_load, .id = resident->node.key, .name = resident->name,
                 .heap = resident->config->heap, .path = resident->config->path,
                 .variant = resident->config->variant, .fingerprint = resident->fingerprint,
                 .version = resident->version, .may_replace = resident->wants_refresh,
                 .device = resident->device->name, .identity = resident->device->info.identity);
        return 0;
}

/* Its section may have gone meanwhile. After a restart or a stall, it has no loader on record. */
static int apply_result(struct request *request, struct error *error) {
        const struct msg_load_result *result = request->arguments;
        struct resident *resident =
                TREE_FIND(&request->model->residents, result->id, struct resident);
        int r = check_loader(request, error);

        if (r >= 0 && resident && resident->config)
                resident_finish(request->model, resident, result);
        return r;
}

const struct request_type resident_requests[] = {
        { PACKET_LOAD_NEXT, "load the configured sets", NULL, NULL, reply_next, NO_RECEIPT },
        { PACKET_LOAD_RESULT, "load the configured sets", &msg_load_result_decoder, apply_result,
          NULL, NO_RECEIPT },
        {},
};
