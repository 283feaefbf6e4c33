/* SPDX-License-Identifier: MIT */

/*
 * Keeps the model's tenants, their folders and their sockets in step. The keeper holds each
 * listening socket too, so that connections wait in its backlog while the front end restarts.
 */

#pragma once

#include "daemon/front/server.h"

/* Adds the tenants that the folder has. What cannot be read is logged and left out. */
int tenancy_load(struct server *server, struct error *error);
/* The id under which the keeper may hold a loaded one's socket. */
uint64_t tenancy_socket_id(const struct tenant *tenant);
/* Takes over that socket. */
void tenancy_adopt(struct tenant *tenant, int fd);
/* Follows the configuration, and has every tenant listen. Logs each failure, and returns the first.
 */
int tenancy_configure(struct server *server, struct error *error);
/* Leaves the folder and the keeper alone. */
void tenancy_free(struct server *server);

/* Makes a tenant, or changes its settings. @by is NULL for the configuration. */
int tenancy_set(struct server *server, const char *name, const struct tenant_settings *settings,
                const struct session *by, struct error *error);
/* For one that is empty, or that tenant_purge() is done with. */
int tenancy_remove(struct server *server, struct tenant *tenant, const struct session *by,
                   struct error *error);
