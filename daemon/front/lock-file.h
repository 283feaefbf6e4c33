/* SPDX-License-Identifier: MIT */

/*
 * Tells when a forked child has gone. Each user has an empty lock file, which the keeper holds too.
 * Before a fork the library opens it anew, locks one byte and maps it. Only the child keeps that
 * mapping, so the lock lasts until it exits or calls exec, whatever descriptors it closes.
 */

#pragma once

#include "daemon/front/server.h"

/* Sees to it that @user has one. @socket is for keeper_hold_packet(). */
int lock_file_provide(struct server *server, struct user *user, int socket);
/* Takes over @fd, which the keeper held. */
int lock_file_adopt(struct server *server, struct user *user, int fd);
/* A descriptor for a client. */
int lock_file_open(struct server *server, const struct user *user);
/* Ends the sessions of @user's children that have gone, now and from now on. */
void lock_file_watch(struct server *server, const struct user *user);
/* For when @user's last session goes. */
int lock_file_remove(struct server *server, const struct user *user);
/* Leaves them with the keeper. */
void lock_files_free(struct server *server);
