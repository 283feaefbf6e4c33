/* SPDX-License-Identifier: MIT */

/* The ends are threads, and the slots plain variables that nothing but the queues orders. So
 * ThreadSanitizer reports any missing release or acquire, also where the processor forgives it. */

#include <pthread.h>

#include "tests/channels/queues.h"
#include "tests/support/harness.h"

#define N_SLOTS 6
#define N_FRAMES 5000
#define N_ENDS 4

struct end {
        struct receiver receiver;
        const uint64_t *slots;
        pthread_t thread;
        uint64_t last, n_frames;
};

/* Sleeping orders nothing, and leaves a busy machine's processor to the others. */
static void give_way(void) {
        usleep(1);
}

static void *receive_all(void *argument) {
        struct end *end = argument;

        for (;;) {
                struct delivery frame;
                bool has_freed;
                int r = receiver_take(&end->receiver, &frame, &has_freed);

                if (r == -EPIPE)
                        return NULL;
                if (r == -EAGAIN) {
                        give_way();
                        continue;
                }
                ASSERT_EQ(r, 0);
                ASSERT(frame.sequence > end->last, "a frame is out of order");
                ASSERT_EQ(frame.size, frame.sequence % QUEUES_SLOT_SIZE);
                ASSERT_EQ(end->slots[frame.slot], frame.sequence);

                end->last = frame.sequence;
                end->n_frames++;
                receiver_release(&end->receiver, frame.slot, frame.sequence);
        }
}

TEST(the_queues_alone_order_every_access_to_a_slot, .tags = "threads", .n_loops = 3) {
        static const struct {
                size_t seat;
                uint32_t member;
                bool is_latest;
        } places[N_ENDS] = { { 0, 0, false }, { 1, 0, true }, { 2, 0, false }, { 2, 1, false } };
        /* Each kind comes alone, or one could make up for what another lacks. */
        const size_t first = _i, last = _i == 2 ? 3 : _i;
        struct queues *q = queues_new(N_SLOTS, false);
        uint64_t slots[N_SLOTS];
        struct end ends[N_ENDS] = {};

        for (size_t i = first; i <= last; i++) {
                queues_join(q, places[i].seat, places[i].member, places[i].is_latest,
                            &ends[i].receiver);
                ends[i].slots = slots;
                ASSERT_EQ(pthread_create(&ends[i].thread, NULL, receive_all, &ends[i]), 0);
        }
        for (uint64_t sequence = 1; sequence <= N_FRAMES; sequence++) {
                int slot;

                while ((slot = queues_acquire(q)) < 0) {
                        ASSERT(!places[first].is_latest, "the sender had to wait");
                        give_way();
                }
                slots[slot] = sequence;
                ASSERT_EQ(queues_send(q, (uint32_t)slot, sequence % QUEUES_SLOT_SIZE), sequence);
                if (sequence % 16 == 0)
                        give_way();
        }
        q->area->closed = q->sender.ordinal;

        for (size_t i = first; i <= last; i++)
                ASSERT_EQ(pthread_join(ends[i].thread, NULL), 0);
        ASSERT_EQ(max_u64(ends[first].last, ends[last].last), N_FRAMES);
        if (!places[first].is_latest)
                ASSERT_EQ(ends[first].n_frames + (last != first) * ends[last].n_frames, N_FRAMES);
        queues_free(q);
}
