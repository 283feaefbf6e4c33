/* SPDX-License-Identifier: MIT */

/*
 * One request and its reply:
 *
 *      CALL(call, c, PACKET_...);
 *
 *      wire_put(&call.out, ...);
 *      call_run(&call, error);
 *      wire_record(&call.in, ...);
 */
#pragma once

#include "base/clock.h"
#include "client/lib/link/wait.h"

struct call {
        shmc *c;
        struct waiter waiter;
        struct wire out;             /* kept to be repeated after a restart, then holds the reply */
        char unproved[HAL_NAME_MAX]; /* the card that the reply wants proved first, or empty */
        uint16_t type, tag;
        uint64_t sequence;
        uint64_t wait_until; /* for room; 0 not to wait */
        uint64_t epoch;      /* in which it was last sent; 0 if never */

        bool answered, succeeded;
        struct wire in; /* past the result */
        struct packet_fds fds;
};

/* Has a new connection's link report to this layer. */
void calls_init(shmc *c);

/* This cannot fail: call_run() reports a bad connection, and a lack of memory for the request. */
struct call call_new(shmc *c, uint16_t type);
void call_end(struct call *call);
#define CALL(name, c, type) CLEANUP(call_end) struct call name = call_new(c, type)

/* Returns 0, or the daemon's or the link's failure. That has no lasting effect on buffers or
 * tokens. */
int call_run(struct call *call, struct error *error);
/* The same, and reads the first record of the reply. */
#define call_fetch(call, name, ret, error)                              \
        ({                                                              \
                int r_ = call_run(call, error);                         \
                if (r_ >= 0 && wire_record(&(call)->in, name, ret) < 0) \
                        r_ = library_fail_reply(error);                 \
                r_;                                                     \
        })
/* A whole call that has neither arguments nor results. */
int call_bare(shmc *c, uint16_t type, struct error *error);
/* Undoes the call if it succeeded, but for its grant if @keep_grant. */
void call_undo(struct call *call, bool keep_grant);

static inline uint64_t wait_deadline(uint64_t wait_usec) {
        return wait_usec ? add_saturating(now_usec(), wait_usec) : 0;
}
