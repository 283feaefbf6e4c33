/* SPDX-License-Identifier: MIT */

/* Puts the front end's layers together into a server, and takes them apart again. */

#include "daemon/front/service.h"
#include "base/clock.h"
#include "daemon/front/attach.h"
#include "daemon/front/card-checker.h"
#include "daemon/front/client.h"
#include "daemon/front/descriptors.h"
#include "daemon/front/grants.h"
#include "daemon/front/hooks.h"
#include "daemon/front/lock-file.h"
#include "daemon/front/residents.h"
#include "daemon/front/roster.h"
#include "daemon/front/tenancy.h"
#include "daemon/front/watches.h"
#include "daemon/model/allocation.h"
#include "daemon/model/lifecycle.h"
#include "daemon/model/parking.h"

#define HANDLES_MAX 1024

int server_new(struct loop *loop, const struct config *config, const char *tenants_path,
               int keeper_fd, pid_t keeper_pid, struct server **ret, struct error *error) {
        CLEANUP(server_freep) struct server *server = calloc(1, sizeof(*server));
        int r;

        if (!server) {
                close(keeper_fd);
                return fail_oom(error);
        }
        server->loop = loop;
        server->loader_pipe[0] = server->loader_pipe[1] = -1;
        server->started = now_usec();
        server->handles_max = min_u64(HANDLES_MAX, descriptors_for_handles());
        server->queued_fds_max = descriptors_for_handles();
        server->unread_fds_max = descriptors_for_sockets();
        server->keeper.pid = keeper_pid;
        stream_init(&server->keeper.stream, keeper_fd, true);
        list_init(&server->keeper.pinged);
        model_init(&server->model, &keeper_hooks);
        loop->turns = &server->model.turns;
        state_init(&server->state, &server->model);
        list_init(&server->connections);
        list_init(&server->dirty);
        list_init(&server->device_waiters);
        list_init(&server->handle_waiters);
        for (size_t i = 0; i < ARRAY_SIZE(server->set_waiters); i++)
                list_init(&server->set_waiters[i]);
        for (size_t i = 0; i < ARRAY_SIZE(server->levels.by_topic); i++)
                list_init(&server->levels.by_topic[i]);
        list_init(&server->levels.changed);
        model_random(&server->model, &server->topic_seed, sizeof(server->topic_seed));
        list_init(&server->query_waiters);
        list_init(&server->handle_age);
        server->tenants.folder = (struct tenant_folder){ tenants_path, -1 };
        server->tenants.accept = client_accept_tenant;
        list_init(&server->tenants.removals);

        r = server_attach(server, config, error);
        if (r < 0)
                return r;
        *ret = TAKE(server);
        return 0;
}

struct server *server_free(struct server *server) {
        if (!server)
                return NULL;

        /* From here on nothing is saved, and nothing reaches the keeper. */
        state_deinit(&server->state);
        LIST_FOREACH (struct connection, connection, &server->connections, link)
                connection_free(connection);
        allocations_abandon(&server->model);
        parking_abandon(&server->model);
        keeper_link_close(server);
        TREE_FOREACH (struct session, session, &server->model.sessions)
                client_free(session->front);
        loaders_wake(server);
        lock_files_free(server);
        watches_free(server);
        rosters_free(server);
        grants_forget_all(server);
        card_checkers_free(server);
        tenancy_free(server);
        model_deinit(&server->model);
        server->loop->turns = NULL;
        free(server);
        return NULL;
}

static void on_successor_stored(struct server *server, struct keeper_reply *reply) {
        state_handed_over(&server->state, !reply->error);
}

static void compact(struct server *server) {
        int fd = state_work(&server->state);

        if (fd >= 0 && keeper_store_state(server, fd, on_successor_stored) < 0)
                state_handed_over(&server->state, false);
}

uint64_t server_flush(struct server *server) {
        struct connection *connection;

        model_work(&server->model);
        compact(server);
        if (server->model.has_news_for_loader)
                loaders_wake(server);

        while (server_commit(server)) {
                watches_signal(server);
                rosters_publish(server);
                connection = LIST_FIRST(&server->dirty, struct connection, dirty_link);
                if (!connection)
                        break;
                connection_flush(connection);
        }
        if (server->failure.code == 0)
                keeper_flush(server);

        server->model.turns.are_held = state_is_backed_up(&server->state);
        if (state_has_work(&server->state))
                return 0;
        return min_u64(model_deadline(&server->model), server->keeper.retry ?: NEVER);
}
