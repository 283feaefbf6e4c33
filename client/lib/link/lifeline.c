/* SPDX-License-Identifier: MIT */

/* Writing to the lifeline, and the queue of notices for when it is full. */

#include <poll.h>
#include <string.h>

#include "client/lib/link/lifeline.h"

struct queued {
        struct list link;
        size_t size;
        uint8_t bytes[];
};

bool lifeline_try_send(shmc *c, const void *bytes, size_t size) {
        ssize_t n = TEMP_FAILURE_RETRY(send(c->lifeline, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL));

        return n >= 0 || (errno != EAGAIN && !stream_error_passes(-errno));
}

static void queued_free(struct queued *notice) {
        list_remove(&notice->link);
        free(notice);
}

void lifeline_flush(shmc *c) {
        LIST_FOREACH (struct queued, notice, &c->notices, link) {
                if (!lifeline_try_send(c, notice->bytes, notice->size))
                        return;
                queued_free(notice);
                c->last_heard = c->clock;
        }
}

/* The kernel doubles the size that it is given. */
void lifeline_flush_beyond_limit(shmc *c) {
        socklen_t length = sizeof(int);
        int size;

        if (getsockopt(c->lifeline, SOL_SOCKET, SO_SNDBUF, &size, &length) < 0)
                return;
        setsockopt(c->lifeline, SOL_SOCKET, SO_SNDBUF, &size, length);
        lifeline_flush(c);
        setsockopt(c->lifeline, SOL_SOCKET, SO_SNDBUF, &(int){ size / 2 }, length);
}

int lifeline_send(shmc *c, const void *bytes, size_t size) {
        lifeline_flush(c);
        if (!list_is_empty(&c->notices) || !lifeline_try_send(c, bytes, size)) {
                struct queued *notice = malloc(sizeof(*notice) + size);

                if (!notice)
                        return -ENOMEM;
                notice->size = size;
                memcpy(notice->bytes, bytes, size);
                list_add(&c->notices, &notice->link);
        }
        c->n_notices++;
        return 0;
}

bool lifeline_is_dead(const shmc *c) {
        return poll(&(struct pollfd){ .fd = c->lifeline }, 1, 0) > 0;
}

void lifeline_reset(shmc *c, int lifeline, int lock_file) {
        LIST_FOREACH (struct queued, notice, &c->notices, link)
                queued_free(notice);
        closep(&c->lifeline);
        closep(&c->lock_file);
        c->lifeline = lifeline;
        c->lock_file = lock_file;
        c->n_notices = 0;
}
