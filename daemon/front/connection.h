/* SPDX-License-Identifier: MIT */
#pragma once

/* One accepted socket: its turns, its back-pressure and its end. */

#include "daemon/front/server.h"

struct connection {
        struct list link, dirty_link;
        struct server *server;
        struct user *user;
        struct identity identity; /* its groups and pidfd go to the session */
        int pidfd;

        struct stream stream;
        struct watch watch;
        size_t n_charged_bytes, n_charged_fds, n_charged_input;
        size_t n_unread_fds; /* sent, and not known to have been received */
        bool has_sent_fds;

        enum {
                CONNECTION_GREETING,
                CONNECTION_JOINING, /* the keeper is taking its new session's lifeline */
                CONNECTION_SERVING,
                CONNECTION_CLOSING,
                CONNECTION_LINGERING, /* closed, but descriptors still wait in the client's socket
                                       */
        } state;
        bool awaits_notices;
        struct client *client;
        struct tree requests; /* in progress, by tag */
        struct list woken;    /* those to run again */
        struct list ping_link;
        uint16_t ping_tag;
};

/* Takes over @fd. @userdata is the server. */
void connection_accept(int fd, void *userdata);
void connection_free(struct connection *connection);
/* Counts it against @user from now on. It has sent nothing yet. */
void connection_set_user(struct connection *connection, struct user *user);

/* Answers a ping, perhaps later. */
void connection_ping(struct connection *connection, uint16_t tag);
/* Has connection_settle() called before this turn ends. */
void connection_touch(struct connection *connection);
/* Writes what is queued, and closes or frees the connection if it is time. */
void connection_settle(struct connection *connection);

/* Takes over @packet. One that is NULL or cannot be kept costs the connection, and the client
 * then repeats its requests on a new one. */
void connection_send(struct connection *connection, struct packet *packet);
/* Gives up its requests and its session now, and closes it after a last write. */
void connection_abandon(struct connection *connection);
/* Answers the greeting with @error and closes. */
void connection_refuse(struct connection *connection, const struct error *error);
