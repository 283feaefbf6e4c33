/* SPDX-License-Identifier: MIT */
#pragma once

/* A channel's queues without a daemon, in ordinary memory that all ends reach at the same address.
 * A sanitizer can follow that, and cannot follow two mappings of one file. */

#include "client/lib/channel/receiver.h"
#include "client/lib/channel/sender.h"

#define QUEUES_N_SEATS 5
#define QUEUES_SLOT_SIZE 100

struct queues {
        uint32_t n_slots;
        struct roster roster;
        struct sender_area *area;
        struct seat_area *seats[QUEUES_N_SEATS];
        bool is_latest[QUEUES_N_SEATS];
        struct sender sender;
};

/* With a sender that has started. Aborts without memory. */
struct queues *queues_new(uint32_t n_slots, bool sender_is_latest);
void queues_free(struct queues *q);

/* These do the daemon's part too, so one thread at a time. A seat is made by its member 0. */
void queues_join(struct queues *q, size_t seat, uint32_t member, bool is_latest,
                 struct receiver *ret);
void queues_remove_seat(struct queues *q, size_t seat);
/* Its successor starts at once. */
void queues_kill_sender(struct queues *q);

/* For the sender's thread. The first gives a slot, or -EAGAIN. */
int queues_acquire(struct queues *q);
uint64_t queues_send(struct queues *q, uint32_t slot, uint64_t size);
