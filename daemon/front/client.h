/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * A session's sockets. Connections come and go with the front end. The lifeline is a socket pair
 * whose far end the keeper holds too: it carries the notices that have no reply, and its hang-up
 * ends the session, whether or not a front end was there to see it happen.
 */

#include "daemon/front/connection.h"

struct client {
        struct server *server;
        struct session *session;
        struct connection *connection; /* NULL until it is back after a restart */
        int lifeline, pidfd;
        int far_end; /* of a new lifeline, until it goes to the client */
        bool wants_lock_file;
        struct watch lifeline_watch, exit_watch;
};

/* Becomes session->front. Takes over both descriptors; @pidfd may be -1. */
int client_new(struct server *server, struct session *session, int lifeline, int pidfd);
struct client *client_free(struct client *client);

/* Handles a connection's first packet, which opens a session or resumes one. */
void client_greet(struct connection *connection, struct received *packet);
/* Its connection has gone. */
void client_disconnect(struct client *client);
/* Handles a bounded share of the notices up to number @n, and tells whether all are done. */
bool client_catch_up(struct client *client, uint64_t n);

/* forks.c: the notices about children. The last reads the sender of the lifeline's first. */
int forks_apply_fork(struct client *client, struct wire *payload);
void forks_apply_release(struct client *client, struct wire *payload);
void forks_apply_pid(struct client *client, struct wire *payload);
