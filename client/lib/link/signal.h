/* SPDX-License-Identifier: MIT */

/*
 * A descriptor for a program's event loop, which the daemon makes readable. It is also readable
 * once the session has ended, because the daemon can no longer tell of anything then. It keeps its
 * number from one session to the next.
 *
 * All of these need the connection's lock.
 */
#pragma once

#include "client/lib/link/connection.h"

struct signal_fd {
        struct list link; /* in the connection */
        int fd;           /* an epoll of the lifeline and of the level; -1 until it is opened */
        int level;        /* the daemon's; see base/level.h */
};

void signal_fd_init(struct signal_fd *signal);
/* Opens it if need be, and takes over @level, which came from the session of @epoch. */
int signal_fd_attach(shmc *c, struct signal_fd *signal, int level, uint64_t epoch);
void signal_fd_close(struct signal_fd *signal);

/* For when the lifeline is replaced, which takes it out of each epoll. */
void signal_fds_raise(shmc *c);
void signal_fds_close(shmc *c);
