/* SPDX-License-Identifier: MIT */

/* A waiter asks to be woken, looks once more, and only then sleeps. */

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "client/lib/channel/peers.h"
#include "client/lib/channel/wait.h"

/* About what a peer that has to be woken takes to answer. */
#define SPIN_USEC 20
#define YIELD_USEC 30
#define ATTEMPTS_PER_CLOCK 16
#define TIME_SLICE_USEC 500
#define BACKOFF_MAX 256
#define BACKOFF_AFTER_TIME_SLICE 4096
#define ASK_INTERVAL_USEC (50 * USEC_PER_MSEC)
#define SLEEP_MAX_USEC (86400 * USEC_PER_SEC)

enum {
        EVENT_BELL,
        EVENT_LIFELINE,
        EVENT_LEVEL,
        N_EVENTS
};

static int watch(int epoll_fd, int fd, uint32_t events, uint32_t which) {
        return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd,
                         &(struct epoll_event){ .events = events, .data.u32 = which });
}

/* The lifeline hangs up when the keeper has gone, after which no end's death would be noticed. */
static int new_epoll(const shmc_channel *ch) {
        CLEANUP_CLOSE int fd = epoll_create1(EPOLL_CLOEXEC);

        if (fd < 0 || watch(fd, ch->own_bell, EPOLLIN | EPOLLET, EVENT_BELL) < 0 ||
            watch(fd, ch->lifeline, 0, EVENT_LIFELINE) < 0)
                return negative_errno();
        return take_fd(&fd);
}

int waiting_init(shmc_channel *ch, struct error *error) {
        LOCKED(&ch->c->lock);

        ch->lifeline = fcntl(ch->c->lifeline, F_DUPFD_CLOEXEC, 3);
        ch->sleep_fd = ch->lifeline < 0 ? negative_errno() : new_epoll(ch);
        return ch->sleep_fd < 0 ? library_fail_descriptor(ch->sleep_fd, error) : 0;
}

void waiting_close(shmc_channel *ch) {
        closep(&ch->poll_fd);
        closep(&ch->level_fd);
        closep(&ch->sleep_fd);
        closep(&ch->lifeline);
}

/* Takes the events, waiting up to @usec for one. -ESTALE if the lifeline has hung up. */
static int take_events(int epoll_fd, uint64_t usec) {
        struct timespec timeout = usec_to_timespec(usec);
        struct epoll_event events[N_EVENTS];
        int n;

        if (usec > 0 && usec < USEC_PER_MSEC &&
            ppoll(&(struct pollfd){ .fd = epoll_fd, .events = POLLIN }, 1, &timeout, NULL) < 0)
                return negative_errno();
        n = epoll_wait(epoll_fd, events, N_EVENTS,
                       usec == NEVER ? -1 : (int)(min_u64(usec, SLEEP_MAX_USEC) / USEC_PER_MSEC));
        for (int i = 0; i < n; i++)
                if (events[i].data.u32 == EVENT_LIFELINE)
                        return -ESTALE;
        return n < 0 ? negative_errno() : 0;
}

static bool is_ready(shmc_channel *ch) {
        return ch->is_shut_down || channel_is_stale(ch) ||
               (ch->sender ? peers_prepare(ch) != -EAGAIN : receiver_is_ready(&ch->receiver));
}

/* Returns false if there is no need. */
static bool ask_for_wake_up(shmc_channel *ch) {
        if (ch->is_shut_down)
                return false;
        if (ch->sender)
                sender_ask_for_wake_up(ch->sender);
        else
                receiver_ask_for_wake_up(&ch->receiver);
        return !is_ready(ch);
}

/* An edge wakes only one of the threads in an epoll, so the others wait for that one. With a
 * time-out, the futex too is interrupted by any signal's handler. */
static int sleep_once(shmc_channel *ch, uint64_t usec) {
        LOCKED(&ch->lock);
        struct timespec timeout = usec_to_timespec(min_u64(usec, SLEEP_MAX_USEC));
        uint32_t n_wakings = ch->n_wakings;
        bool leads = !ch->has_leader;
        int r = 0;

        if (!ask_for_wake_up(ch))
                return 0;
        ch->has_leader = true;
        ch->n_sleepers++;
        pthread_mutex_unlock(&ch->lock);
        if (leads)
                r = take_events(ch->sleep_fd, usec);
        else if (syscall(SYS_futex, &ch->n_wakings, FUTEX_WAIT_PRIVATE, n_wakings, &timeout) < 0)
                r = negative_errno();
        pthread_mutex_lock(&ch->lock);

        ch->n_sleepers--;
        ch->has_leader &= !leads;
        ch->is_stale |= r == -ESTALE;
        if (leads && ch->n_sleepers > 0) {
                ch->n_wakings++;
                syscall(SYS_futex, &ch->n_wakings, FUTEX_WAKE_PRIVATE, INT_MAX);
        }
        return r;
}

static void relax(void) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
}

/* Threads may race here, which only costs time. */
static bool backoff_skips(struct backoff *backoff) {
        unsigned n_left = atomic_load_explicit(&backoff->n_left, memory_order_relaxed);

        if (n_left > 0)
                atomic_store_explicit(&backoff->n_left, n_left - 1, memory_order_relaxed);
        return n_left > 0;
}

static void backoff_set(struct backoff *backoff, unsigned length) {
        atomic_store_explicit(&backoff->length, length, memory_order_relaxed);
        atomic_store_explicit(&backoff->n_left, length, memory_order_relaxed);
}

static void backoff_note(struct backoff *backoff, bool has_failed) {
        backoff_set(backoff,
                    has_failed ? (unsigned)min_u64(2 * backoff->length + 1, BACKOFF_MAX) : 0);
}

/* This is wasted where frames are rare, and worse where the peer needs this very CPU. */
static int spin(shmc_channel *ch, uint64_t until, attempt_fn *attempt, struct shmc_frame **ret) {
        int r = -EAGAIN;

        if (backoff_skips(&ch->spinning))
                return r;
        for (unsigned i = 1; r == -EAGAIN && (i % ATTEMPTS_PER_CLOCK || now_usec() < until); i++) {
                relax();
                r = attempt(ch, ret);
        }
        backoff_note(&ch->spinning, r == -EAGAIN);
        return r;
}

/* Ends that take turns to sleep on one CPU look like one busy task, and stay there. If they yield
 * instead, the scheduler moves one to an idle CPU. But another process on this one would get a
 * whole time slice, where a sleeper would have been woken at once. */
static int yield(shmc_channel *ch, uint64_t until, attempt_fn *attempt, struct shmc_frame **ret) {
        uint64_t now;
        int r;

        if (backoff_skips(&ch->yielding))
                return -EAGAIN;
        do {
                sched_yield();
                r = attempt(ch, ret);
                now = now_usec();
        } while (r == -EAGAIN && now < until);
        if (now > until + TIME_SLICE_USEC)
                backoff_set(&ch->yielding, BACKOFF_AFTER_TIME_SLICE);
        else
                backoff_note(&ch->yielding, r == -EAGAIN);
        return r;
}

static int sleep_until(shmc_channel *ch, uint64_t now, uint64_t deadline, attempt_fn *attempt,
                       struct shmc_frame **ret) {
        NO_CANCELLATION;
        bool is_interruptible = ch->flags & SHMC_INTERRUPTIBLE;
        uint64_t next_ask =
                ch->c->should_stop && !is_interruptible ? now + ASK_INTERVAL_USEC : NEVER;

        for (; now < deadline; now = now_usec()) {
                uint64_t until = min_u64(deadline, next_ask);
                int r = sleep_once(ch, until == NEVER ? NEVER : usec_until(until, now));

                if (r == -EINTR && is_interruptible)
                        return r;
                r = attempt(ch, ret);
                if (r != -EAGAIN)
                        return r;
                if (next_ask == NEVER || now_usec() < next_ask)
                        continue;
                if (ch->c->should_stop(ch->c->userdata))
                        return -EINTR;
                next_ask = now_usec() + ASK_INTERVAL_USEC;
        }
        return -EAGAIN;
}

int waiting_repeat(shmc_channel *ch, uint64_t wait_usec, attempt_fn *attempt,
                   struct shmc_frame **ret) {
        uint64_t now = now_usec(), deadline = add_saturating(now + 1, wait_usec);
        int r = spin(ch, min_u64(deadline, now + SPIN_USEC), attempt, ret);

        if (r == -EAGAIN && wait_usec > SPIN_USEC)
                r = yield(ch, min_u64(deadline, now + SPIN_USEC + YIELD_USEC), attempt, ret);
        return r == -EAGAIN ? sleep_until(ch, now, deadline, attempt, ret) : r;
}

/* The bell makes the caller's epoll readable for what comes, and the eventfd for what is there. */
void waiting_update_level(shmc_channel *ch) {
        NO_CANCELLATION;
        bool is_high = is_ready(ch);

        if (!is_high) {
                ch->is_stale |= take_events(ch->poll_fd, 0) == -ESTALE;
                is_high = !ask_for_wake_up(ch);
        }
        if (is_high && !ch->is_level_high)
                eventfd_write(ch->level_fd, 1);
        else if (!is_high && ch->is_level_high)
                eventfd_read(ch->level_fd, &(eventfd_t){ 0 });
        ch->is_level_high = is_high;
}

int waiting_get_fd(shmc_channel *ch, struct error *error) {
        LOCKED(&ch->lock);
        CLEANUP_CLOSE int poll_fd = -1, level_fd = -1;

        if (ch->poll_fd >= 0)
                return ch->poll_fd;
        poll_fd = new_epoll(ch);
        if (poll_fd < 0)
                return library_fail_descriptor(poll_fd, error);
        level_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (level_fd < 0 || watch(poll_fd, level_fd, EPOLLIN, EVENT_LEVEL) < 0)
                return library_fail_descriptor(negative_errno(), error);
        ch->poll_fd = take_fd(&poll_fd);
        ch->level_fd = take_fd(&level_fd);
        waiting_update_level(ch);
        return ch->poll_fd;
}
