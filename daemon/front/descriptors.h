/* SPDX-License-Identifier: MIT */

/*
 * How the descriptor limit is divided. Users together cannot take all of it, so that some is left
 * for administrators, for clients that come back after a restart, and for talking to the keeper.
 */

#pragma once

#include "daemon/front/server.h"

/* For the cached handles, and as many again for replies that have not been written. */
size_t descriptors_for_handles(void);
/* For those that are sent and unread. The kernel counts them apart, against the same limit. */
size_t descriptors_for_sockets(void);

/* -EMFILE unless @user may have so many more connections and sessions. */
int descriptors_check(const struct server *server, struct user *user,
                      const struct identity *identity, uint64_t n_connections, uint64_t n_sessions,
                      struct error *error);
/* -EMFILE unless @session may have one more watch, which takes a descriptor in each role. */
int descriptors_check_watch(const struct server *server, const struct session *session,
                            struct error *error);
/* Likewise for one more end of a channel, and the channel itself. */
int descriptors_check_channel(const struct server *server, const struct session *session,
                              struct error *error);
/* Likewise for one more tenant. Their sockets get a quarter of the limit at most. */
int descriptors_check_tenant(const struct server *server, struct error *error);
