/* SPDX-License-Identifier: MIT */

/* Polls the clients' sockets, gives them their turns, and runs sd-event when that has work. */

#include "daemon/front/loop.h"
#include "base/clock.h"

/* A user who has just become ready waits for this much more than the turn in progress. */
#define EFFORT_PER_POLL (2 * KIB)

static int control(struct loop *loop, int operation, int fd, uint32_t events, void *pointer) {
        struct epoll_event event = { .events = events, .data.ptr = pointer };

        return epoll_ctl(loop->fd, operation, fd, &event) < 0 ? negative_errno() : 0;
}

static int on_deadline(sd_event_source *source, uint64_t usec, void *userdata) {
        struct loop *loop = userdata;

        loop->deadline = NEVER;
        return 0;
}

int loop_init(struct loop *loop, sd_event *event) {
        *loop = (struct loop){ .event = event,
                               .fd = epoll_create1(EPOLL_CLOEXEC),
                               .deadline = NEVER,
                               .event_is_due = true };
        if (loop->fd < 0)
                return negative_errno();
        return control(loop, EPOLL_CTL_ADD, sd_event_get_fd(event), EPOLLIN, NULL)
                       ?: sd_event_add_time(event, &loop->timer, CLOCK_MONOTONIC, NEVER, 1,
                                            on_deadline, loop);
}

void loop_deinit(struct loop *loop) {
        loop->timer = sd_event_source_disable_unref(loop->timer);
        if (loop->event)
                closep(&loop->fd);
}

/* A time-out on each wait would cost more, since the deadline seldom changes. */
static void set_deadline(struct loop *loop, uint64_t deadline) {
        if (deadline == loop->deadline)
                return;
        sd_event_source_set_time(loop->timer, deadline);
        sd_event_source_set_enabled(loop->timer, SD_EVENT_ONESHOT);
        loop->deadline = deadline;
        loop->event_is_due = true; /* it sets the kernel's timer only when it runs */
}

static void take_turn(struct turns *turns, struct turn *turn) {
        struct watch *watch = CONTAINER_OF(turn, struct watch, turn);
        uint32_t events = watch->ready;

        if (watch->is_muted)
                control(watch->loop, EPOLL_CTL_MOD, watch->fd, watch->events, watch);
        watch->is_muted = false;
        watch->ready = 0;
        watch->on_ready(watch, events);
}

void loop_request_turn(struct loop *loop, struct watch *watch) {
        turn_request(loop->turns, watch->queue, &watch->turn);
}

/* Sockets that wait for their turn are reported at every poll. Where they would crowd others out of
 * the batch or keep the loop from sleeping, that is worth two system calls to stop. */
static void queue_turn(struct loop *loop, struct watch *watch, uint32_t events, bool is_crowded) {
        if (turn_is_queued(&watch->turn) && !watch->is_muted &&
            (is_crowded || loop->turns->are_held))
                watch->is_muted = control(loop, EPOLL_CTL_MOD, watch->fd, EPOLLONESHOT, watch) >= 0;
        watch->ready |= events;
        loop_request_turn(loop, watch);
}

static int gather(struct loop *loop, bool waits) {
        int n = epoll_wait(loop->fd, loop->ready, LOOP_BATCH, waits ? -1 : 0);

        loop->next = 0;
        loop->n_ready = 0;
        if (n < 0)
                return errno == EINTR ? 0 : negative_errno();

        for (int i = 0; i < n; i++) {
                struct watch *watch = loop->ready[i].data.ptr;

                if (!watch)
                        loop->event_is_due = true;
                else if (watch->queue)
                        queue_turn(loop, watch, loop->ready[i].events, n == LOOP_BATCH);
                else
                        loop->ready[loop->n_ready++] = loop->ready[i];
        }
        /* Whose turn it is can be told only once all that are ready have been seen. */
        loop->effort = n == LOOP_BATCH ? EFFORT_PER_POLL : 0;
        return 0;
}

static bool has_turn(struct loop *loop) {
        return loop->turns && turns_are_due(loop->turns);
}

static bool dispatch(struct loop *loop) {
        while (loop->next < loop->n_ready) {
                const struct epoll_event *ready = &loop->ready[loop->next++];
                struct watch *watch = ready->data.ptr;

                if (watch) {
                        watch->on_ready(watch, ready->events);
                        return true;
                }
        }
        if (loop->effort >= EFFORT_PER_POLL || !has_turn(loop))
                return false;
        loop->effort += turns_take(loop->turns);
        return true;
}

int loop_run(struct loop *loop, uint64_t deadline) {
        bool waits;
        int r;

        if (dispatch(loop))
                return 1;
        waits = deadline > 0 && !has_turn(loop);
        if (waits)
                set_deadline(loop, deadline);
        do {
                r = gather(loop, waits && !loop->event_is_due);
                /* First, so that a signal to the whole group is seen before the keeper's exit. */
                if (r >= 0 && loop->event_is_due) {
                        r = sd_event_run(loop->event, 0);
                        loop->event_is_due = r != 0;
                }
                r = r ?: dispatch(loop) || has_turn(loop);
        } while (r == 0 && waits);
        return r;
}

int loop_watch(struct loop *loop, struct watch *watch, int fd, uint32_t events,
               watch_fn *on_ready) {
        int r = control(loop, EPOLL_CTL_ADD, fd, events, watch);

        if (r < 0)
                return r;
        *watch = (struct watch){ .on_ready = on_ready, .fd = fd, .events = events, .loop = loop };
        turn_init(&watch->turn, take_turn);
        return 0;
}

int loop_set_events(struct loop *loop, struct watch *watch, uint32_t events) {
        /* Setting the same edge-triggered events again would report the edge again. */
        int r = watch->events == events || watch->is_muted
                        ? 0
                        : control(loop, EPOLL_CTL_MOD, watch->fd, events, watch);

        if (r >= 0)
                watch->events = events;
        return r;
}

void loop_unwatch(struct loop *loop, struct watch *watch) {
        if (!watch->on_ready)
                return;
        control(loop, EPOLL_CTL_DEL, watch->fd, 0, NULL);
        turn_cancel(&watch->turn);
        watch->on_ready = NULL;
        for (int i = loop->next; i < loop->n_ready; i++)
                if (loop->ready[i].data.ptr == watch)
                        loop->ready[i].data.ptr = NULL;
}
