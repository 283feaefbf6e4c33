/* SPDX-License-Identifier: MIT */

/*
 * The descriptors that tell clients of newer versions. The keeper holds each one too, so a new
 * front end can signal a client that has made no call since the restart.
 */

#pragma once

#include "daemon/front/server.h"

/* Takes over @fd, which the keeper held. */
int watch_adopt(struct server *server, struct set_watch *watch, int fd);
/* Ends the one that @session knows by @own_id, if there is one. */
int watch_end(struct server *server, struct session *session, uint64_t own_id);
/* For when @session goes. */
int watches_end(struct server *server, struct session *session);
/* Has the next watches_signal() look at those with this topic. */
void watches_note_change(struct server *server, uint64_t topic);
/* Only once the changes have been saved. */
void watches_signal(struct server *server);
/* Leaves the descriptors with the keeper. */
void watches_free(struct server *server);
