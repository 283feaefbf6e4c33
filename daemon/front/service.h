/* SPDX-License-Identifier: MIT */

/* Starting and stopping a server, and what it does between two events. */

#pragma once

#include "daemon/front/server.h"

/* Attaches to the keeper at the other end of @keeper_fd, which is taken over, and carries on from
 * the state that it holds. -EUCLEAN if that cannot be read, which leaves it as it is. */
int server_new(struct loop *loop, const struct config *config, const char *tenants_path,
               int keeper_fd, pid_t keeper_pid, struct server **ret, struct error *error);
/* Leaves the keeper with everything that it holds. */
struct server *server_free(struct server *server);
DEFINE_CLEANUP(struct server *, server_free)

/* Ends a turn of the event loop. Returns when the next is due even without an event. */
uint64_t server_flush(struct server *server);
