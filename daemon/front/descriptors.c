/* SPDX-License-Identifier: MIT */

/* Divides the descriptor limit, and refuses clients for whom it has no room. */

#include <inttypes.h>

#include "daemon/common/process.h"
#include "daemon/front/descriptors.h"

/* A connection, a lifeline and a pidfd, and one more during a greeting or for a reply. */
#define FRONT_FDS_PER_CLIENT 4
#define KEEPER_FDS_PER_CLIENT 2
#define FDS_PER_CHANNEL 4
#define FDS_PER_END 2
/* The front end maps two areas of each at most, and the kernel allows 65,530 mappings by default.
 */
#define CHANNELS_AND_ENDS_MAX 16384

size_t descriptors_for_handles(void) {
        return process_fd_limit() / 16 + 1;
}

size_t descriptors_for_sockets(void) {
        return process_fd_limit() / 2;
}

/* What user_n_clients() would be. */
static uint64_t clients_of(const struct user *user, uint64_t more_connections,
                           uint64_t more_sessions) {
        return max_u64(user->used[LIMIT_CONNECTIONS] + more_connections,
                       user->used[RESOURCE_SESSIONS] + more_sessions);
}

/* A user's lock file counts as one more. */
static uint64_t count_clients(const struct model *model) {
        uint64_t n = 0;

        TREE_FOREACH (struct user, user, &model->users)
                n += user_n_clients(user) + (user_n_sessions(user) > 0);
        return n;
}

static uint64_t count_segments_with_fds(const struct model *model) {
        uint64_t n = model->segments.n_nodes;

        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (device_has(heap->device, HAL_ADMITS_PROCESSES))
                        n -= heap->n_segments;
        return n;
}

/* The keeper is taken to have the same limit. It stops making segments at an eighth below that. */
static bool has_room(const struct server *server, uint64_t limit, uint64_t n_clients,
                     uint64_t n_segments) {
        uint64_t n_others = server->locks.files.n_nodes + server->model.tenants.n_nodes +
                            server->model.watches.n_nodes +
                            FDS_PER_CHANNEL * server->model.channels.n_nodes +
                            FDS_PER_END * server->model.ends.n_nodes;
        uint64_t in_front =
                FRONT_FDS_PER_CLIENT * n_clients + 2 * descriptors_for_handles() + n_others;
        uint64_t in_keeper = KEEPER_FDS_PER_CLIENT * n_clients + n_segments + n_others;

        return in_front + max_u64(limit / 8, 32) <= limit &&
               in_keeper + max_u64(limit / 16, 20) <= limit;
}

/* The first estimate is too high, but spares counting all users and heaps. */
static bool has_room_for(const struct server *server, uint64_t limit, uint64_t n_more) {
        const struct model *model = &server->model;
        uint64_t n_at_most = server->n_connections + model->sessions.n_nodes +
                             min_u64(model->users.n_nodes, model->sessions.n_nodes);

        return has_room(server, limit, n_at_most + n_more, model->segments.n_nodes) ||
               has_room(server, limit, count_clients(model) + n_more,
                        count_segments_with_fds(model));
}

int descriptors_check(const struct server *server, struct user *user,
                      const struct identity *identity, uint64_t n_connections, uint64_t n_sessions,
                      struct error *error) {
        const struct model *model = &server->model;
        uint64_t n_more = clients_of(user, n_connections, n_sessions) - user_n_clients(user);
        uint64_t limit = process_fd_limit();

        if (n_more == 0 ||
            session_is_administrator(model,
                                     &(struct session){ .user = user, .identity = *identity }) ||
            has_room_for(server, limit, n_more))
                return 0;
        return fail(error, -EMFILE,
                    "shmd has as many clients as its descriptor limit allows (RLIMIT_NOFILE is "
                    "%" PRIu64 "), and keeps the rest for administrators: close connections, or "
                    "raise LimitNOFILE=",
                    limit);
}

int descriptors_check_watch(const struct server *server, const struct session *session,
                            struct error *error) {
        const struct model *model = &server->model;
        uint64_t limit = process_fd_limit();

        /* It leaves room for a client, which takes more. */
        if (session_is_administrator(model, session) || has_room_for(server, limit, 1))
                return 0;
        return fail(error, -EMFILE,
                    "shmd has no descriptor to spare for watching a set (RLIMIT_NOFILE is %" PRIu64
                    "): close connections or watched sets, or raise LimitNOFILE=",
                    limit);
}

int descriptors_check_channel(const struct server *server, const struct session *session,
                              struct error *error) {
        const struct model *model = &server->model;
        uint64_t limit = process_fd_limit();

        if (model->channels.n_nodes + model->ends.n_nodes + 2 > CHANNELS_AND_ENDS_MAX)
                return fail(error, -E2BIG,
                            "shmd can have %d channels and ends together: close some",
                            CHANNELS_AND_ENDS_MAX);
        /* A new channel and its sender take no more than three clients. */
        if (session_is_administrator(model, session) || has_room_for(server, limit, 3))
                return 0;
        return fail(error, -EMFILE,
                    "shmd has no descriptors to spare for a channel (RLIMIT_NOFILE is %" PRIu64
                    "): close connections or channels, or raise LimitNOFILE=",
                    limit);
}

int descriptors_check_tenant(const struct server *server, struct error *error) {
        uint64_t limit = process_fd_limit();

        /* On its way to the keeper, each socket takes two more. */
        if (server->model.tenants.n_nodes < limit / 4 && has_room_for(server, limit, 1))
                return 0;
        return fail(
                error, -EMFILE,
                "shmd has no descriptor to spare for a tenant's socket (RLIMIT_NOFILE is %" PRIu64
                "): remove tenants, or raise LimitNOFILE=",
                limit);
}
