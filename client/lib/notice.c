/* SPDX-License-Identifier: MIT */

/* Notices: what has no reply, and so goes on the lifeline, where it outlasts the front end. */

#include <poll.h>
#include <string.h>

#include "client/lib/connection.h"

#define NOTICE_SIZE_MAX (64 + RELEASES_PER_NOTICE * (4 + sizeof(struct msg_release)))

struct notice {
        struct list link;
        size_t size;
        uint8_t bytes[];
};

/* A dead lifeline takes everything: its session is over. */
static bool try_send(shmc *c, const void *bytes, size_t size) {
        return TEMP_FAILURE_RETRY(send(c->lifeline, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL)) >=
                       0 ||
               (errno != EAGAIN && !stream_error_passes(-errno));
}

static void notice_free(struct notice *notice) {
        list_remove(&notice->link);
        free(notice);
}

void notices_flush(shmc *c) {
        LIST_FOREACH (struct notice, notice, &c->notices, link) {
                if (!try_send(c, notice->bytes, notice->size))
                        return;
                notice_free(notice);
                c->last_heard = c->clock;
        }
}

void notices_reset(shmc *c, int lifeline, int lock_file) {
        LIST_FOREACH (struct notice, notice, &c->notices, link)
                notice_free(notice);
        closep(&c->lifeline);
        closep(&c->lock_file);
        c->lifeline = lifeline;
        c->lock_file = lock_file;
        c->n_notices = 0;
}

/* Writes on the caller's stack, so that releasing needs no memory unless the lifeline is full. */
static struct wire begin(uint64_t number, uint8_t bytes[NOTICE_SIZE_MAX]) {
        struct wire wire = wire_writer(bytes, NOTICE_SIZE_MAX);

        wire.position = PACKET_HEADER_SIZE;
        wire_put(&wire, msg_number, number);
        return wire;
}

/* Returns its size. */
static size_t seal(uint16_t type, struct wire *wire) {
        size_t size = wire->position;

        wire->position = 0;
        packet_header_fields(
                wire, &(struct packet_header){ .type = type,
                                               .length = (uint32_t)size - PACKET_HEADER_SIZE });
        return size;
}

/* If a release fails, what it names is held until the connection closes. */
static int post(shmc *c, uint16_t type, struct wire *wire) {
        size_t size = seal(type, wire);
        struct notice *notice;

        notices_flush(c);
        if (!list_is_empty(&c->notices) || !try_send(c, wire->data, size)) {
                notice = malloc(sizeof(*notice) + size);
                if (!notice)
                        return -ENOMEM;
                notice->size = size;
                memcpy(notice->bytes, wire->data, size);
                list_init(&notice->link);
                list_append(&c->notices, &notice->link);
                wait_interrupt(c);
        }
        c->n_notices++;
        return 0;
}

static bool all_are_sent(const shmc *c, const struct waiter *waiter) {
        return list_is_empty(&c->notices);
}

/* The caller may idle from now on, and the library has no thread that could send a notice later. So
 * this outlasts time-outs. It ends with the keeper at the latest, since a dead lifeline is never
 * full. */
static void wait_until_sent(shmc *c, bool must_finish) {
        struct error ignored;

        while (!list_is_empty(&c->notices) &&
               wait_until_done(
                       c, &(struct waiter){ .is_done = all_are_sent, .must_finish = must_finish },
                       &ignored) != -EINTR)
                ;
}

void notice_release(shmc *c, uint64_t epoch, struct msg_release releases[], size_t n) {
        uint8_t bytes[NOTICE_SIZE_MAX];
        struct wire wire = begin(c->n_notices + 1, bytes);

        if (epoch != c->epoch)
                return;
        for (size_t i = 0; i < n; i++)
                wire_record(&wire, msg_release, &releases[i]);
        post(c, PACKET_RELEASE, &wire);
        wait_until_sent(c, false);
}

void notice_close_set(shmc *c, uint64_t epoch, struct msg_reference *version) {
        uint8_t bytes[NOTICE_SIZE_MAX];
        struct wire wire = begin(c->n_notices + 1, bytes);

        if (epoch != c->epoch)
                return;
        wire_record(&wire, msg_reference, version);
        post(c, PACKET_SET_CLOSE, &wire);
        wait_until_sent(c, false);
}

/* A call that has timed out cannot wait for room, so it gets as much again: the kernel doubles the
 * size that it is given. */
static void flush_beyond_limit(shmc *c) {
        socklen_t length = sizeof(int);
        int size;

        if (getsockopt(c->lifeline, SOL_SOCKET, SO_SNDBUF, &size, &length) < 0)
                return;
        setsockopt(c->lifeline, SOL_SOCKET, SO_SNDBUF, &size, length);
        notices_flush(c);
        setsockopt(c->lifeline, SOL_SOCKET, SO_SNDBUF, &(int){ size / 2 }, length);
}

void notice_cancel(shmc *c, uint64_t epoch, struct msg_cancel *cancel) {
        uint8_t bytes[NOTICE_SIZE_MAX];
        struct wire wire = begin(c->n_notices + 1, bytes);

        if (epoch != c->epoch)
                return;
        wire_record(&wire, msg_cancel, cancel);
        post(c, PACKET_CANCEL, &wire);
        if (!list_is_empty(&c->notices))
                flush_beyond_limit(c);
}

int notice_fork(shmc *c, uint64_t epoch, struct msg_fork *fork, struct msg_inherited items[],
                size_t n) {
        uint8_t bytes[NOTICE_SIZE_MAX];
        struct wire wire = begin(c->n_notices + 1, bytes);
        int r;

        if (epoch != c->epoch)
                return 0;
        wire_record(&wire, msg_fork, fork);
        for (size_t i = 0; i < n; i++)
                wire_record(&wire, msg_inherited, &items[i]);
        r = post(c, PACKET_FORK, &wire);
        wait_until_sent(c, true);
        return r;
}

void notice_child_pid(shmc *c, uint64_t key, int wait_msec) {
        uint8_t bytes[NOTICE_SIZE_MAX];
        struct wire wire = begin(0, bytes);
        size_t size;

        wire_put(&wire, msg_number, key);
        size = seal(PACKET_CHILD_PID, &wire);
        if (!try_send(c, bytes, size) &&
            poll(&(struct pollfd){ .fd = c->lifeline, .events = POLLOUT }, 1, wait_msec) > 0)
                try_send(c, bytes, size);
}

void notice_child_release(shmc *c, uint64_t key, struct msg_inherited items[], size_t n) {
        uint8_t bytes[NOTICE_SIZE_MAX];
        struct wire wire = begin(c->n_notices + 1, bytes);

        wire_put(&wire, msg_number, key);
        for (size_t i = 0; i < n; i++)
                wire_record(&wire, msg_inherited, &items[i]);
        post(c, PACKET_CHILD_RELEASE, &wire);
        wait_until_sent(c, false);
}
