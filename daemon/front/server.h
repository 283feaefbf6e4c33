/* SPDX-License-Identifier: MIT */

/*
 * What all layers of the front end share, for as long as it is attached to one keeper.
 *
 * Event handlers change the model and queue packets, but write to no socket. server_flush() runs
 * after each, commits the saved state, and only then lets the packets out. So nobody hears of
 * anything that a restart would forget.
 */

#pragma once

#include "daemon/front/loop.h"
#include "daemon/front/tenant-folder.h"
#include "daemon/keeper/protocol.h"
#include "daemon/model/set-watch.h"
#include "daemon/model/set.h"
#include "daemon/model/token.h"
#include "daemon/state/state.h"
#include "proto/stream.h"

struct server;
typedef int keeper_event_fn(struct server *server, struct received *packet);

/* The sockets of a session; see client.h. */
struct client {
        struct server *server;
        struct session *session;
        struct connection *connection; /* NULL until it is back after a restart */
        int lifeline, pidfd;
        int far_end; /* of a new lifeline, until it goes to the client */
        bool wants_lock_file;
        struct watch lifeline_watch, exit_watch;
};

struct server {
        struct loop *loop;
        struct model model;
        struct state state;
        uint64_t started;
        uint64_t n_restarts;
        uint64_t n_refusals[PROTO_N_REFUSALS]; /* with those that concern no heap */
        struct error failure;                  /* ends the front end once its code is set */

        struct {
                struct stream stream;
                struct watch watch;
                struct tree calls;
                keeper_event_fn *on_event;
                uint64_t next_serial;
                uint64_t retry; /* when to write again after the kernel was short of something */
                pid_t pid;
                uint64_t n_restarts;
                char version[32];
                bool has_drivers;    /* driver processes, which version 0.1 lacks */
                const char *problem; /* why it is not the installed one, or NULL */
                bool lost;
                struct list pinged; /* connections whose pings wait for a sign of its life */
                bool is_probed;
        } keeper;

        struct {
                struct tree files, watched;
                struct watch watch; /* of inotify */
        } locks;

        struct list connections;
        size_t n_connections;
        size_t n_queued_fds, queued_fds_max; /* in replies, beyond each connection's first */
        size_t n_unread_fds, unread_fds_max; /* in clients' sockets, likewise */
        struct list dirty;                   /* connections to flush or close */
        struct list device_waiters;          /* requests that wait for a device to open */
        struct list query_waiters;           /* requests that wait for the devices' free memory */

        size_t n_handles_asked;     /* of the keeper, which has yet to answer */
        struct list handle_waiters; /* requests that wait until those are fewer */

        struct list set_waiters[256]; /* requests that wait for a set to change, by their topic */
        uint64_t topic_seed;
        struct {
                struct list by_topic[256], changed;
        } levels; /* the descriptors of watches */

        struct tree channel_files;
        int loader_pipe[2]; /* -1 while no loader waits */

        struct {
                struct tenant_folder folder;
                void (*accept)(struct server *server, const struct tenant *tenant, int fd);
                struct list removals; /* requests that are between two steps */
                struct tree checkers; /* see card-checker.h */
        } tenants;

        struct tree handles;    /* that any client can be given without asking the keeper */
        struct list handle_age; /* the least recently used first */
        size_t handles_max;
};

static inline struct server *server_of(struct model *model) {
        return CONTAINER_OF(model, struct server, model);
}

/* Those who wait for a set are matched by this, so that a name needs no object before it has a
 * version. The seed keeps a user from choosing names that fall in with another's. */
uint64_t set_topic(const struct server *server, const char *heap, const char *name);

/* Returns false, and ends the front end, if the changes so far cannot be saved. */
bool server_commit(struct server *server);

/* Logs on behalf of a user, within that user's limit. */
void server_log(struct server *server, struct user *user, int level,
                const struct log_subject *subject, const char *format, ...) PRINTF(5, 6);
