/* SPDX-License-Identifier: MIT */

/* Numbering and sending notices, and waiting until the lifeline has taken them. */

#include <poll.h>

#include "client/lib/link/wait.h"
#include "client/lib/request/notice.h"

#define START_SIZE (PACKET_HEADER_SIZE + sizeof(uint32_t) + sizeof(struct msg_number))

void notice_begin(struct notice *notice, uint16_t type) {
        notice->type = type;
        notice->out = wire_writer(notice->bytes, sizeof(notice->bytes));
        notice->out.position = START_SIZE; /* see seal() */
}

/* Returns its size. */
static size_t seal(struct notice *notice, uint64_t number) {
        struct wire start = wire_writer(notice->bytes, START_SIZE);
        uint32_t length = (uint32_t)notice->out.position - PACKET_HEADER_SIZE;

        packet_header_fields(&start, &(struct packet_header){ 0, notice->type, length });
        wire_put(&start, msg_number, number);
        return notice->out.position;
}

static bool all_are_sent(const shmc *c, const struct waiter *waiter) {
        return list_is_empty(&c->notices);
}

/* The caller may idle from now on, and the library has no thread that could send a notice later. So
 * this outlasts time-outs. It ends with the keeper at the latest, since a dead lifeline is never
 * full. */
static void wait_until_sent(shmc *c, bool must_finish) {
        while (!list_is_empty(&c->notices)) {
                struct waiter waiter = { .is_done = all_are_sent, .must_finish = must_finish };
                struct error ignored;

                if (wait_until_done(c, &waiter, &ignored) == -EINTR)
                        return;
        }
}

int notice_send(shmc *c, uint64_t epoch, struct notice *notice) {
        LOCKED(&c->lock);
        int r;

        if (epoch != c->epoch)
                return 0;
        r = lifeline_send(c, notice->bytes, seal(notice, c->n_notices + 1));
        if (list_is_empty(&c->notices))
                return r;

        link_wake(c);
        /* A cancel's call may have timed out, so it cannot wait any more. A fork holds the process
         * lock, so it cannot ask should_stop(). */
        if (notice->type == PACKET_CANCEL)
                lifeline_flush_beyond_limit(c);
        else
                wait_until_sent(c, notice->type == PACKET_FORK);
        return r;
}

void notice_child_pid(shmc *c, uint64_t key, int wait_msec) {
        struct notice notice;
        size_t size;

        notice_begin(&notice, PACKET_CHILD_PID);
        wire_put(&notice.out, msg_number, key);
        size = seal(&notice, 0);
        if (!lifeline_try_send(c, notice.bytes, size) &&
            poll(&(struct pollfd){ .fd = c->lifeline, .events = POLLOUT }, 1, wait_msec) > 0)
                lifeline_try_send(c, notice.bytes, size);
}
