/* SPDX-License-Identifier: MIT */

/* One of the waiting threads polls the link, wakes the others, and hands over when it leaves. */

#include <inttypes.h>

#include "base/clock.h"
#include "client/lib/link/wait.h"

#define POLL_MAX_USEC (3600 * USEC_PER_SEC)
#define ASK_INTERVAL_USEC (50 * USEC_PER_MSEC)

static uint64_t silence(const shmc *c, const struct waiter *waiter) {
        return usec_until(c->clock, max_u64(waiter->start, c->last_heard));
}

static bool is_over(const shmc *c, const struct waiter *waiter) {
        return waiter->is_done(c, waiter) || waiter->was_stopped || waiter->error->code < 0 ||
               silence(c, waiter) >= c->timeout;
}

/* Restarts the time-outs of those who asked later, since the daemon is getting to them. Those who
 * asked earlier may be waiting for a keeper that has stopped, while other threads' calls need none.
 */
void wait_note_reply(shmc *c, struct waiter *answered) {
        for (struct list *link = answered ? &answered->link : &c->waiters;
             (link = list_after(&c->waiters, link));)
                CONTAINER_OF(link, struct waiter, link)->start = c->clock;
}

static void fail_all(shmc *c, const struct error *error) {
        LIST_FOREACH (struct waiter, waiter, &c->waiters, link)
                *waiter->error = *error;
}

/* For how long to sleep. A daemon that has been silent for a while is asked whether it is alive, so
 * that waiting for room can be told from waiting for nobody. */
static uint64_t prepare_poll(shmc *c) {
        uint64_t length = min_u64(c->timeout / 4, POLL_MAX_USEC);

        if (c->state == LINK_DOWN)
                length = min_u64(length, usec_until(c->next_attempt, now_usec()));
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

static void poll_once(shmc *c, const struct waiter *own, uint64_t at_most) {
        struct error error;
        uint64_t length;

        if (link_reconnect(c, &error) < 0)
                fail_all(c, &error);
        length = max_u64(min_u64(prepare_poll(c), at_most), 1);
        if (!is_over(c, own) && link_poll(c, length, &error) < 0)
                fail_all(c, &error);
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
        waiter->start = link_clock(c);
        waiter->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
        list_add(&c->waiters, &waiter->link);

        while (!is_over(c, waiter))
                if (next_ask != NEVER && now_usec() >= next_ask) {
                        ask_caller(c, waiter);
                        next_ask = now_usec() + ASK_INTERVAL_USEC;
                } else {
                        take_turn(c, waiter, next_ask);
                }

        waiter->error = NULL;
        list_remove(&waiter->link);
        pthread_cond_destroy(&waiter->wake);
        hand_over(c);

        /* Even with an answer: the caller has been told to stop, and could not pass it on. */
        if (waiter->was_stopped)
                return fail(error, -EINTR, "the call was stopped by `should_stop()`");
        if (waiter->is_done(c, waiter))
                return 0;
        return error->code ?: fail_silent(c, error);
}
