/* SPDX-License-Identifier: MIT */

/*
 * A descriptor that one process makes readable and unreadable, and another polls.
 *
 * It is a timerfd, because nothing that the other does with its copy can make setting one block.
 * An eventfd shares O_NONBLOCK with it, and pipes and sockets hold a lock while they copy.
 */

#pragma once

#include <poll.h>
#include <stdbool.h>
#include <sys/timerfd.h>

/* Unreadable at first. -1 and errno on failure. */
static inline int level_new(void) {
        return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
}

static inline void level_set(int fd, bool readable) {
        /* Setting it again would make it unreadable for a moment. */
        if (!readable || poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) <= 0)
                timerfd_settime(fd, TFD_TIMER_ABSTIME,
                                &(struct itimerspec){ .it_value.tv_nsec = readable }, NULL);
}
