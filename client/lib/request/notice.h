/* SPDX-License-Identifier: MIT */

/* Notices: what has no reply, and so goes on the lifeline, where it outlasts the front end. */
#pragma once

#include "client/lib/link/connection.h"

#define RECORDS_PER_NOTICE 128

/* It lives on the stack, so that releasing needs no memory unless the lifeline is full. */
struct notice {
        uint16_t type;
        struct wire out;
        uint8_t bytes[64 + RECORDS_PER_NOTICE * (4 + sizeof(struct msg_release))];
};

void notice_begin(struct notice *notice, uint16_t type);
/* Does nothing if @epoch is over, and may wait for room. If a release fails, what it names is held
 * until the connection closes. */
int notice_send(shmc *c, uint64_t epoch, struct notice *notice);

/* Sends a notice of one record, given as to wire_put(). */
#define NOTICE(c, epoch, type, ...)                  \
        do {                                         \
                struct notice notice_;               \
                notice_begin(&notice_, type);        \
                wire_put(&notice_.out, __VA_ARGS__); \
                notice_send(c, epoch, &notice_);     \
        } while (0)

/* From a new child, which has the lock, on its parent's lifeline. Only listings need the pid, so
 * this may get lost. */
void notice_child_pid(shmc *c, uint64_t key, int wait_msec);
