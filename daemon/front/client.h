/* SPDX-License-Identifier: MIT */

/*
 * A session's sockets. Connections come and go with the front end. The lifeline is a socket pair
 * whose far end the keeper holds too: it carries the notices that have no reply, and its hang-up
 * ends the session, whether or not a front end was there to see it happen.
 */

#pragma once

#include "daemon/front/connection.h"

/* Becomes session->front. Takes over both descriptors; @pidfd may be -1. */
int client_new(struct server *server, struct session *session, int lifeline, int pidfd);
struct client *client_free(struct client *client);

/* Serves a new connection, and takes over @fd. @userdata is the server. */
void client_accept(int fd, void *userdata);
/* The same for a connection to the socket of @tenant. */
void client_accept_tenant(struct server *server, const struct tenant *tenant, int fd);
