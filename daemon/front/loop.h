/* SPDX-License-Identifier: MIT */

/*
 * The front end's event loop. sd-event serves what is rare: signals, the watchdog, new connections
 * and the next deadline. The sockets that carry requests are watched beside it, because sd-event
 * polls again for every event that it dispatches, which costs as much as handling a request.
 *
 * A user's socket that is ready is not served at once, but gets a turn in that user's queue.
 */

#pragma once

#include <sys/epoll.h>
#include <systemd/sd-event.h>

#include "daemon/model/turn.h"

#define LOOP_BATCH 64

struct watch;
/* @events may be out of date. */
typedef void watch_fn(struct watch *watch, uint32_t events);

struct watch {
        watch_fn *on_ready; /* NULL unless it is being watched */
        int fd;
        uint32_t events;

        struct loop *loop;
        struct turn_queue *queue; /* set by its owner; while NULL, it is served at once */
        struct turn turn;
        uint32_t ready; /* reported since its last turn */
        bool is_muted;  /* epoll leaves it out until its turn */
};

struct loop {
        sd_event *event;
        int fd;
        sd_event_source *timer;
        uint64_t deadline; /* that the timer is set to */
        bool event_is_due; /* sd-event may have work that its descriptor does not show */
        struct epoll_event ready[LOOP_BATCH];
        int next, n_ready;

        struct turns *turns; /* NULL while there is no server */
        size_t effort;       /* of the turns since the last poll */
};

/* @event stays the caller's. */
int loop_init(struct loop *loop, sd_event *event);
/* Accepts a zeroed one too. */
void loop_deinit(struct loop *loop);

/* Handles one event or takes one turn, waiting until @deadline, which may be 0 or NEVER. Returns 0
 * if there was neither. */
int loop_run(struct loop *loop, uint64_t deadline);

int loop_watch(struct loop *loop, struct watch *watch, int fd, uint32_t events, watch_fn *on_ready);
int loop_set_events(struct loop *loop, struct watch *watch, uint32_t events);
/* Gives it a turn even without an event. */
void loop_request_turn(struct loop *loop, struct watch *watch);
/* Before its descriptor is closed. Does nothing if it is not being watched. */
void loop_unwatch(struct loop *loop, struct watch *watch);
