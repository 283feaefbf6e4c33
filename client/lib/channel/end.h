/* SPDX-License-Identifier: MIT */

/* One end of a channel, by the module that owns each part. */
#pragma once

#include "client/lib/channel/receiver.h"
#include "client/lib/channel/sender.h"
#include "client/lib/memory/buffer.h"

/* There is one for each slot. The caller may overwrite the public part. */
struct frame {
        struct shmc_frame public;
        shmc_channel *channel;
        uint64_t sequence;
        _Atomic enum {
                FRAME_AWAY,
                FRAME_HELD,
                FRAME_DEFERRED /* released while a graph was being captured */
        } state;
};

/* A way of waiting that has failed is left out for so many waits: twice as many each time. */
struct backoff {
        atomic_uint length, n_left;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): grouped by owner instead */
struct shmc_channel {
        /* Constant */
        shmc *c;
        uint64_t epoch, flags;
        struct msg_end shape;
        shmc_buffer **buffers;
        const struct roster *roster;
        struct sender_area *sender_area; /* read-only in a receiver */
        struct sender *sender;           /* NULL in a receiver */
        bool waits_for_card;
        int local_device;
        /* The bell that wakes this end, and the one that wakes the other side. */
        int own_bell, far_bell, mailbox;

        /* Under the process lock */
        struct list link;
        const shmc_buffer *closing_buffer; /* by which work.c knows its close */

        pthread_mutex_t lock; /* covers the rest, and is never held while waiting */
        struct receiver receiver;
        bool is_shut_down, is_gone, is_stale;
        atomic_bool has_deferred;

        /* wait.c */
        int lifeline; /* a duplicate */
        int sleep_fd; /* an epoll, in which one thread sleeps for all */
        unsigned n_sleepers;
        bool has_leader;
        _Atomic uint32_t n_wakings; /* the futex on which the others sleep */
        struct backoff spinning, yielding;
        int poll_fd, level_fd; /* the caller's epoll, and an eventfd in it; -1 until asked for */
        bool is_level_high;

        struct frame frames[];
};

static inline uint32_t frame_slot(const struct frame *frame) {
        return (uint32_t)(frame - frame->channel->frames);
}

/* The buffer that a slot lies in, and its offset there. */
static inline shmc_buffer *slot_buffer(const shmc_channel *ch, uint32_t slot,
                                       uint64_t *ret_offset) {
        bool is_shared = ch->shape.n_buffers == 1;

        *ret_offset = is_shared ? slot * ch->shape.stride : 0;
        return ch->buffers[is_shared ? 0 : slot];
}

/* Needs the lock. Makes no system call, so it may not know yet. */
static inline bool channel_is_stale(const shmc_channel *ch) {
        return ch->is_stale || ch->roster->is_stale || ch->c->epoch != ch->epoch;
}
