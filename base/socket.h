/* SPDX-License-Identifier: MIT */

/* Unix sockets, named by a path or by "@abstract-name". All are non-blocking, close-on-exec. */

#pragma once

#include <limits.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"

#define SYSTEM_SOCKET "/run/shmd/shmd.sock"
#define USER_SOCKET "shmd/shmd.sock" /* below $XDG_RUNTIME_DIR */

struct socket_address {
        struct sockaddr_un un;
        socklen_t length;
};

/* Where a client looks for the daemon unless told otherwise. The result may lie in @path. */
const char *socket_default_address(char path[PATH_MAX]);
int socket_address_parse(const char *text, struct socket_address *ret, struct error *error);
/* Returns the descriptor. -ENOENT if nobody listens, -EAGAIN if the listener's backlog is full. */
int socket_connect(const struct socket_address *address);
/* Closing a descriptor can block for as long as its sender likes, and a socket that is dropped
 * closes those that wait in it. The first call has the kernel refuse descriptors, from Linux 6.16
 * on; the second shuts a socket down and empties it, so that any such wait happens here and now. */
void socket_refuse_fds(int fd);
void socket_drain(int fd);
int socket_peer(int fd, struct ucred *ret);
