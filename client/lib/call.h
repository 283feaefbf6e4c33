/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * One request and its reply:
 *
 *      CLEANUP(call_end) struct call call = {};
 *
 *      call_begin(&call, c, PACKET_..., error);
 *      wire_put(call_out(&call), ...);
 *      call_run(&call, error);
 *      wire_record(&call.in, ...);
 */

#include "base/clock.h"
#include "client/lib/connection.h"

struct call {
        shmc *c;
        struct waiter waiter;
        struct packet *request; /* kept to be repeated after a restart, then holds the reply */
        uint16_t type, tag;
        uint64_t sequence;
        uint64_t wait_until; /* for room; 0 not to wait */
        uint64_t epoch;      /* in which it was last sent; 0 if never */

        bool answered;
        struct wire in; /* past the result */
        struct packet_fds fds;
};

int call_begin(struct call *call, shmc *c, uint16_t type, struct error *error);

static inline struct wire *call_out(struct call *call) {
        return &call->request->wire;
}

static inline uint64_t wait_deadline(uint64_t wait_usec) {
        return wait_usec ? add_saturating(now_usec(), wait_usec) : 0;
}

/* Returns the daemon's result. A call that fails here has no lasting effect on buffers or tokens.
 */
int call_run(struct call *call, struct error *error);
/* Begins and runs a call whose request is one number. */
int call_number(struct call *call, shmc *c, uint16_t type, uint64_t number, struct error *error);
/* A whole call that has neither arguments nor results. */
int call_bare(shmc *c, uint16_t type, struct error *error);
/* Undoes a call that succeeded, but for its grant if @keep_grant. */
void call_undo(struct call *call, bool keep_grant);
void call_end(struct call *call);

/* For link.c, with the lock held. */
void call_take_reply(shmc *c, struct received *packet);
void calls_repeat(shmc *c);
void calls_forget_abandoned(shmc *c);
