/* SPDX-License-Identifier: MIT */

/* Round trips and streams, through whichever ports the worker has. Between runs the partners block
 * on their sockets, so that none takes a core from another row. */

#include <err.h>
#include <sched.h>
#include <stdio.h>

#include "base/util.h"
#include "bench/workers/frames.h"

#define LAST (UINT64_C(1) << 63) /* in a word: the partner goes back to its socket */

static enum port_use use;
static bool is_apart; /* each side has a core of its own */
static struct port *out, *in;
static char forth[32], back[32];
static int partners[PARTNERS_MAX];
static size_t n_partners;
static uint64_t counter;

static void nudge(int fd) {
        message_send(fd, "", 1);
}

static void await_nudge(int fd) {
        message_receive(fd, &(char){ 0 }, 1);
}

static uint64_t receive_next(void) {
        uint64_t word = port_receive(in);

        if ((word & ~LAST) != ++counter)
                errx(EXIT_FAILURE, "a frame was lost or repeated");
        return word;
}

static void take_core(int which) {
        cpu_set_t allowed, own;

        require(sched_getaffinity(0, sizeof(allowed), &allowed) == 0, "sched_getaffinity");
        CPU_ZERO(&own);
        for (size_t core = 0; core < CPU_SETSIZE; core++)
                if (CPU_ISSET(core, &allowed) && which-- == 0)
                        CPU_SET(core, &own);
        require(sched_setaffinity(0, sizeof(own), &own) == 0, "sched_setaffinity");
}

static void serve(int fd) {
        if (is_apart)
                take_core(1);
        if (use != PORT_STREAMS)
                out = port_open_sender(back, use);
        in = port_open_receiver(forth, use);

        for (;;) {
                uint64_t word;

                nudge(fd);
                await_nudge(fd);
                do {
                        word = receive_next();
                        if (out)
                                port_send(out, word);
                } while (!(word & LAST));
        }
}

static void await_partners(void) {
        for (size_t i = 0; i < n_partners; i++)
                await_nudge(partners[i]);
}

static void wake_partners(void) {
        for (size_t i = 0; i < n_partners; i++)
                nudge(partners[i]);
}

/* One RouDi serves all rows, so each has topics of its own. */
static void set_up(enum port_use how, size_t n) {
        use = how;
        snprintf(forth, sizeof(forth), "forth-%d", getpid());
        snprintf(back, sizeof(back), "back-%d", getpid());
        for (; n_partners < n; n_partners++)
                partners[n_partners] = partner_start(serve);
        if (is_apart)
                take_core(0);
        out = port_open_sender(forth, use);
        if (use != PORT_STREAMS)
                in = port_open_receiver(back, use);
        await_partners();
}

static void set_up_waiting(void) {
        set_up(PORT_WAITS, 1);
}

static void set_up_apart(enum port_use how) {
        cpu_set_t allowed;

        if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && CPU_COUNT(&allowed) < 2)
                unavailable("it needs two cores");
        is_apart = true;
        set_up(how, 1);
}

static void set_up_waiting_apart(void) {
        set_up_apart(PORT_WAITS);
}

/* Two that poll on one core would measure the scheduler's time slice. */
static void set_up_polling(void) {
        set_up_apart(PORT_POLLS);
}

static void set_up_one(void) {
        set_up(PORT_STREAMS, 1);
}

static void set_up_four(void) {
        set_up(PORT_STREAMS, 4);
}

static void trip(uint64_t flags) {
        port_send(out, (counter + 1) | flags);
        receive_next();
}

static void begin_trips(void) {
        wake_partners();
        trip(0);
}

/* Several in a sample where reading the clock would count. */
static void trips(void) {
        sample_begin();
        for (size_t i = 0; i < work_count; i++)
                trip(0);
        sample_end();
}

static void end_trips(void) {
        trip(LAST);
        await_partners();
}

/* Until every receiver has had every frame. */
static void stream(void) {
        sample_begin();
        wake_partners();
        for (size_t i = 1; i <= work_count; i++)
                port_send(out, ++counter | (i == work_count ? LAST : 0));
        await_partners();
        sample_end();
}

const struct work frame_works[] = {
        { "frame-trip", set_up_waiting, trips, .begin = begin_trips, .end = end_trips },
        { "frame-apart", set_up_waiting_apart, trips, .begin = begin_trips, .end = end_trips },
        { "frame-polled", set_up_polling, trips, .begin = begin_trips, .end = end_trips },
        { "frame-stream", set_up_one, .step = stream },
        { "frame-fan", set_up_four, .step = stream },
        /* From "prepare" to the run, the partner waits for a frame. */
        { "frame-idle", set_up_waiting, .step = end_trips, .prepare = begin_trips },
        {},
};
