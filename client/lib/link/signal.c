/* SPDX-License-Identifier: MIT */

/* Joining the daemon's descriptor and the lifeline into one that a program can poll. */

#include <sys/epoll.h>

#include "base/level.h"
#include "client/lib/link/signal.h"

void signal_fd_init(struct signal_fd *signal) {
        list_init(&signal->link);
        signal->fd = signal->level = -1;
}

static bool add(int epoll_fd, int fd, uint32_t events) {
        return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = events }) ==
                       0 ||
               errno == EEXIST;
}

int signal_fd_attach(shmc *c, struct signal_fd *signal, int level, uint64_t epoch) {
        CLEANUP_CLOSE int new_level = level;

        if (signal->fd < 0)
                signal->fd = epoll_create1(EPOLL_CLOEXEC);
        list_append(&c->signal_fds, &signal->link);
        if (signal->fd < 0 || !add(signal->fd, c->lifeline, EPOLLHUP) ||
            !add(signal->fd, level, EPOLLIN))
                return negative_errno();
        if (epoch != c->epoch)
                level_set(level, true);

        epoll_ctl(signal->fd, EPOLL_CTL_DEL, signal->level, NULL);
        closep(&signal->level);
        signal->level = take_fd(&new_level);
        return 0;
}

void signal_fd_close(struct signal_fd *signal) {
        list_remove(&signal->link);
        closep(&signal->fd);
        closep(&signal->level);
}

void signal_fds_raise(shmc *c) {
        LIST_FOREACH (struct signal_fd, signal, &c->signal_fds, link)
                level_set(signal->level, true);
}

void signal_fds_close(shmc *c) {
        LIST_FOREACH (struct signal_fd, signal, &c->signal_fds, link)
                signal_fd_close(signal);
}
