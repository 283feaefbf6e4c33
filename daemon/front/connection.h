/* SPDX-License-Identifier: MIT */

/* One accepted socket: its turns, its back-pressure and its end. */

#pragma once

#include "daemon/front/server.h"

struct connection;

/* Set by whoever serves its packets. */
struct connection_hooks {
        void (*serve)(struct connection *connection);     /* it has a turn */
        void (*abandoned)(struct connection *connection); /* may be called again */
};

struct connection {
        struct list link, dirty_link;
        const struct connection_hooks *hooks;
        struct server *server;
        struct user *user;
        struct identity identity; /* its groups and pidfd go to the session */
        int pidfd;

        struct stream stream;
        struct watch watch;
        struct {
                struct charge count, input, output, descriptors;
        } charges;
        size_t n_charged_fds; /* its part of the server's n_queued_fds */
        size_t n_unread_fds;  /* sent, and not known to have been received */
        bool has_sent_fds;

        enum {
                CONNECTION_GREETING,
                CONNECTION_JOINING, /* the keeper is taking its new session's lifeline */
                CONNECTION_SERVING,
                CONNECTION_CLOSING,
                CONNECTION_LINGERING, /* closed, but the client has descriptors left to read */
        } state;
        bool awaits_notices; /* no request is read until the lifeline has had a turn */

        /* For the layers above. */
        struct client *client;
        struct tree requests; /* in progress, by tag */
        struct list woken;    /* those to run again */
        struct list ping_link;
        uint16_t ping_tag;
};

/* Takes over @fd, which came by the socket of @tenant unless that is NULL. */
void connection_accept(struct server *server, const struct tenant *tenant, int fd,
                       const struct connection_hooks *hooks);
void connection_free(struct connection *connection);
/* Counts it against @user from now on. It has sent nothing yet. */
void connection_set_user(struct connection *connection, struct user *user);

/* Whether a packet is to be served now. stream_next() takes it. */
bool connection_peek(struct connection *connection, struct received *ret);
/* Has connection_flush() called before this turn ends. */
void connection_schedule_flush(struct connection *connection);
/* Writes what is queued, and closes or frees the connection if it is time. */
void connection_flush(struct connection *connection);

/* Takes over @packet. One that is NULL or cannot be kept costs the connection, and the client
 * then repeats its requests on a new one. */
void connection_send(struct connection *connection, struct packet *packet);
void connection_send_failure(struct connection *connection, uint16_t type, uint16_t tag,
                             const struct error *error);
/* Gives up its requests and its session now, and closes it after a last write. */
void connection_abandon(struct connection *connection);
/* Answers the greeting with @error and closes. */
void connection_refuse(struct connection *connection, const struct error *error);
