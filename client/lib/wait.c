/* SPDX-License-Identifier: MIT */

/* Waiting for the daemon, in any number of threads. One polls, and wakes the others. */

#include <inttypes.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "client/lib/connection.h"

#define POLL_MAX_USEC (3600 * USEC_PER_SEC)
#define ASK_INTERVAL_USEC (50 * USEC_PER_MSEC)

static uint64_t read_clock(const shmc *c) {
        return c->clock +
               (c->poll_length ? min_u64(now_usec() - c->poll_start, c->poll_length) : 0);
}

static uint64_t silence(const shmc *c, const struct waiter *waiter) {
        return usec_until(c->clock, max_u64(waiter->start, c->last_heard));
}

static bool is_over(const shmc *c, const struct waiter *waiter) {
        return waiter->is_done(c, waiter) || waiter->was_stopped || waiter->error->code < 0 ||
               silence(c, waiter) >= c->timeout;
}

/* Those who asked later are moving up. For those who asked earlier it means nothing: they may be
 * waiting for a keeper that has stopped, while other threads' calls need none. */
void wait_note_reply(shmc *c, struct waiter *answered) {
        for (struct list *link = answered ? &answered->link : &c->waiters;
             (link = list_after(&c->waiters, link));)
                CONTAINER_OF(link, struct waiter, link)->start = c->clock;
}

void wait_fail_all(shmc *c, const struct error *error) {
        LIST_FOREACH (struct waiter, waiter, &c->waiters, link)
                *waiter->error = *error;
}

void wait_interrupt(shmc *c) {
        if (c->poll_length > 0)
                eventfd_write(c->wake_fd, 1);
}

/* For how long to sleep. A daemon that has been silent for a while is asked whether it is alive, so
 * that waiting for room can be told from waiting for nobody. */
static uint64_t prepare_poll(shmc *c) {
        uint64_t length = min_u64(link_maintain(c), min_u64(c->timeout / 4, POLL_MAX_USEC));

        LIST_FOREACH (struct waiter, waiter, &c->waiters, link) {
                if (is_over(c, waiter)) {
                        pthread_cond_signal(&waiter->wake);
                        continue;
                }
                if (silence(c, waiter) >= c->timeout / 4)
                        link_ping(c);
                length = min_u64(length, c->timeout - silence(c, waiter));
        }
        return length;
}

/* For just the socket's input and the wake-up, which is usual, a standing epoll set is quicker. A
 * blocking read is not: it is woken in vain whenever the daemon takes a request. */
static void sleep_for_input(int epoll_fd, struct pollfd fds[2], uint64_t length) {
        struct epoll_event events[2];
        int n = epoll_wait(epoll_fd, events, 2, (int)(length / USEC_PER_MSEC));

        for (int i = 0; i < n; i++)
                fds[events[i].data.u32].revents = POLLIN;
}

int wait_watch(shmc *c, int fd) {
        struct epoll_event event = { .events = EPOLLIN, .data.u32 = fd == c->wake_fd };

        return epoll_ctl(c->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? negative_errno() : 0;
}

void wait_unwatch(shmc *c, int fd) {
        epoll_ctl(c->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

int wait_init(shmc *c) {
        c->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (c->wake_fd >= 0)
                c->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
        return c->epoll_fd < 0 ? negative_errno() : wait_watch(c, c->wake_fd);
}

void wait_deinit(shmc *c) {
        closep(&c->wake_fd);
        closep(&c->epoll_fd);
}

static void poll_once(shmc *c, const struct waiter *own, uint64_t at_most) {
        uint64_t length = max_u64(min_u64(prepare_poll(c), at_most), 1);
        struct timespec timeout = usec_to_timespec(length);
        struct pollfd fds[] = {
                { c->stream.fd, POLLIN | (stream_has_output(&c->stream) ? POLLOUT : 0), 0 },
                { c->wake_fd, POLLIN, 0 },
                { list_is_empty(&c->notices) ? -1 : c->lifeline, POLLOUT, 0 },
        };
        eventfd_t count;

        if (is_over(c, own))
                return;

        c->poll_start = now_usec();
        c->poll_length = length;
        pthread_mutex_unlock(&c->lock);
        if (fds[0].events == POLLIN && fds[2].fd < 0 && length >= USEC_PER_MSEC)
                sleep_for_input(c->epoll_fd, fds, length);
        else
                ppoll(fds, ARRAY_SIZE(fds), &timeout, NULL);
        pthread_mutex_lock(&c->lock);
        c->clock = read_clock(c);
        c->poll_length = 0;

        if (fds[1].revents)
                eventfd_read(c->wake_fd, &count);
        if (fds[2].revents)
                notices_flush(c);
        if (fds[0].revents & POLLOUT)
                link_flush(c);
        if (fds[0].revents & ~POLLOUT)
                link_receive(c);
}

static int fail_silent(const shmc *c, struct error *error) {
        return fail(error, -ETIMEDOUT,
                    "shmd on %s has not answered for %" PRIu64 " ms%s: see systemctl status shmd",
                    c->address_text, c->timeout / USEC_PER_MSEC,
                    c->state == LINK_DOWN ? ", and is not accepting connections" : "");
}

/* Whoever is woken either takes over the polling, or leaves too and wakes the next. */
static void hand_over(shmc *c) {
        LIST_FOREACH (struct waiter, waiter, &c->waiters, link)
                if (c->poll_length == 0 && !waiter->is_away) {
                        pthread_cond_signal(&waiter->wake);
                        return;
                }
}

static void take_turn(shmc *c, struct waiter *waiter, uint64_t until) {
        struct timespec deadline = usec_to_timespec(until);

        if (c->poll_length == 0)
                poll_once(c, waiter, until == NEVER ? NEVER : usec_until(until, now_usec()));
        else if (until == NEVER)
                pthread_cond_wait(&waiter->wake, &c->lock);
        else
                pthread_cond_clockwait(&waiter->wake, &c->lock, CLOCK_MONOTONIC, &deadline);
}

/* The callback may take long, or call back in, so somebody else polls meanwhile. */
static void ask_caller(shmc *c, struct waiter *waiter) {
        int stop;

        waiter->is_away = true;
        hand_over(c);
        pthread_mutex_unlock(&c->lock);
        stop = c->should_stop(c->userdata);
        pthread_mutex_lock(&c->lock);
        waiter->is_away = false;
        waiter->was_stopped = stop != 0;
}

int wait_until_done(shmc *c, struct waiter *waiter, struct error *error) {
        uint64_t next_ask =
                c->should_stop && !waiter->must_finish ? now_usec() + ASK_INTERVAL_USEC : NEVER;

        error->code = 0;
        waiter->error = error;
        waiter->start = read_clock(c);
        waiter->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
        list_init(&waiter->link);
        list_append(&c->waiters, &waiter->link);

        while (!is_over(c, waiter))
                if (next_ask != NEVER && now_usec() >= next_ask) {
                        ask_caller(c, waiter);
                        next_ask = now_usec() + ASK_INTERVAL_USEC;
                } else {
                        take_turn(c, waiter, next_ask);
                }

        list_remove(&waiter->link);
        pthread_cond_destroy(&waiter->wake);
        hand_over(c);

        /* Even with an answer: the caller has been told to stop, and could not pass it on. */
        if (waiter->was_stopped)
                return fail(error, -EINTR, "the call was stopped by should_stop()");
        if (waiter->is_done(c, waiter))
                return 0;
        return error->code ?: fail_silent(c, error);
}
