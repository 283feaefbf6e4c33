/* SPDX-License-Identifier: MIT */

/* Which frames each kind of receiver gets, and when the sender waits for it. */

#include <signal.h>

#include "tests/conformance/target.h"
#include "tests/support/channels.h"

CONFORMANCE(each_receiver_gets_every_frame_from_its_open_on) {
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *early = open_end(t->c, t->heap, 0), *late;

        SEND(sender, 1, 2);
        late = open_end(t->c, t->heap, 0);
        ASSERT_EMPTY(late);
        SEND(sender, 3, N_SLOTS);
        ASSERT_NO_SLOT(sender);

        /* The slower one decides. */
        EXPECT(early, 1, N_SLOTS);
        assert_free_slots(sender, 2);
        EXPECT(late, 3, N_SLOTS);
        assert_free_slots(sender, N_SLOTS);

        /* What one of two leaves behind is not for a third. */
        SEND(sender, 5, 6);
        shmc_channel_close(late);
        late = open_end(t->c, t->heap, 0);
        ASSERT_EMPTY(late);
        EXPECT(early, 5, 6);
        assert_free_slots(sender, N_SLOTS);
        shmc_channel_close(late);
        shmc_channel_close(early);
        shmc_channel_close(sender);
}

CONFORMANCE(frames_are_sent_and_released_in_any_order) {
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *receiver = open_end(t->c, t->heap, 0);
        struct shmc_frame *frames[N_SLOTS];

        for (size_t i = 0; i < N_SLOTS; i++)
                frames[i] = fill_frame(ACQUIRE(sender), i);
        for (size_t i = N_SLOTS; i-- > 0;)
                ASSERT_OK(shmc_frame_send(frames[i]));
        for (size_t i = 0; i < N_SLOTS; i++) {
                frames[i] = RECEIVE(receiver);
                ASSERT_EQ(frames[i]->sequence, i + 1);
                ASSERT_EQ(seed_of(frames[i]), N_SLOTS - 1 - i);
        }

        /* One slot is enough to go on with, past those that are held. */
        shmc_frame_release(frames[2]);
        for (uint64_t seed = 10; seed < 10 + 3 * N_SLOTS; seed++) {
                SEND(sender, seed, seed);
                ASSERT_NO_SLOT(sender);
                EXPECT(receiver, seed, seed);
        }
        ASSERT_EQ(seed_of(frames[0]), N_SLOTS - 1);
        ASSERT_EQ(seed_of(frames[3]), 0);
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
}

CONFORMANCE(a_stopped_receiver_keeps_its_frame) {
        static const uint64_t kinds[] = { 0, SHMC_SHARED, SHMC_LATEST };
        struct child *remote = remote_start(t->heap);

        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND), *other = NULL;

                ASSERT_EQ(remote_do(remote, ORDER_OPEN, kinds[i]), 0);
                SEND(sender, 1, 1);
                ASSERT_EQ(remote_do(remote, ORDER_RECEIVE, 0), 1);
                freeze(remote->pid);

                /* Only the first kind holds the sender up. */
                if (kinds[i] == SHMC_SHARED)
                        other = open_end(t->c, t->heap, SHMC_SHARED);
                for (uint64_t seed = 2; seed <= (kinds[i] ? 5 * N_SLOTS : N_SLOTS); seed++) {
                        SEND(sender, seed, seed);
                        if (other)
                                EXPECT(other, seed, seed);
                }
                if (kinds[i] == 0)
                        ASSERT_NO_SLOT(sender);

                ASSERT_SYS(kill(remote->pid, SIGCONT));
                ASSERT_EQ(remote_do(remote, ORDER_VERIFY, 0), 1);
                ASSERT_EQ(remote_do(remote, ORDER_CLOSE, 0), 0);
                shmc_channel_close(other);
                shmc_channel_close(sender);
        }
        child_kill(remote);
}

static struct shmc_frame *receive_latest(shmc_channel *ch, uint64_t seed, uint64_t n_skipped) {
        struct shmc_frame *f = RECEIVE(ch);

        ASSERT_EQ(seed_of(f), seed);
        ASSERT_EQ(f->sequence, seed);
        ASSERT_EQ(f->n_skipped, n_skipped);
        return f;
}

CONFORMANCE(a_latest_receiver_gets_the_newest_frame_and_holds_nobody_up) {
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *latest = open_end(t->c, t->heap, SHMC_LATEST);
        struct shmc_frame *held[2];

        ASSERT_EMPTY(latest);
        SEND(sender, 1, 10);
        held[0] = receive_latest(latest, 10, 9);
        ASSERT_EMPTY(latest);
        SEND(sender, 11, 11);
        held[1] = receive_latest(latest, 11, 0);
        for (uint64_t seed = 12; seed <= 30; seed++) {
                struct shmc_frame *f = NULL;

                ASSERT_OK(shmc_channel_acquire(sender, 0, &f));
                ASSERT_OK(shmc_frame_send(fill_frame(f, seed)));
        }
        ASSERT_NO_FRAME(shmc_channel_receive, latest, 0, -E2BIG);
        ASSERT_EQ(seed_of(held[0]), 10);
        ASSERT_EQ(seed_of(held[1]), 11);

        /* The newest is kept, whatever the sender writes and does not send. */
        for (size_t i = 0; i < N_SLOTS; i++)
                shmc_frame_release(fill_frame(ACQUIRE(sender), 99));
        shmc_frame_release(held[0]);
        shmc_frame_release(receive_latest(latest, 30, 18));

        SEND(sender, 31, 32);
        shmc_channel_close(sender);
        shmc_frame_release(receive_latest(latest, 32, 1));
        shmc_frame_release(held[1]);
        ASSERT_ENDS(latest, -EPIPE);
        shmc_channel_close(latest);
}

CONFORMANCE(a_latest_sender_needs_no_receiver) {
        shmc_channel *sender = OPEN_CHANNEL(t->c, CHANNEL, .heap = t->heap, .slot_size = 100,
                                            .flags = SHMC_SEND | SHMC_LATEST, .n_slots = 7);
        shmc_channel *latest[2], *plain;

        SEND(sender, 1, 20);
        for (size_t i = 0; i < ARRAY_SIZE(latest); i++) {
                latest[i] = open_end(t->c, t->heap, SHMC_LATEST);
                EXPECT(latest[i], 20, 20);
        }
        plain = open_end(t->c, t->heap, 0);
        ASSERT_EMPTY(plain);
        SEND(sender, 21, 22);
        EXPECT(plain, 21, 22);
        EXPECT(latest[0], 22, 22);

        /* A third would need eight slots. */
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -E2BIG, "slots", .heap = t->heap, .flags = SHMC_LATEST);
        shmc_channel_close(latest[1]);
        latest[1] = open_end(t->c, t->heap, SHMC_LATEST);
        EXPECT(latest[1], 22, 22);
        shmc_channel_close(latest[0]);
        shmc_channel_close(latest[1]);
        shmc_channel_close(plain);
        shmc_channel_close(sender);

        sender = OPEN_CHANNEL(t->c, CHANNEL, .heap = t->heap, .slot_size = 100, .flags = SHMC_SEND,
                              .n_slots = 3);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -E2BIG, "slots", .heap = t->heap, .flags = SHMC_LATEST);
        shmc_channel_close(sender);
}

CONFORMANCE(each_frame_goes_to_one_of_a_pool) {
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *pool[] = { open_end(t->c, t->heap, SHMC_SHARED),
                                 open_end(t->c, t->heap, SHMC_SHARED) };
        shmc_channel *plain = open_end(t->c, t->heap, 0);
        struct shmc_frame *held;

        SEND(sender, 1, N_SLOTS);
        held = RECEIVE(pool[1]);
        EXPECT(pool[0], 2, 3);
        EXPECT(pool[1], 4, 4);
        ASSERT_EMPTY(pool[0]);
        ASSERT_EMPTY(pool[1]);

        /* Beside a pool, another receiver still gets them all. */
        ASSERT_NO_SLOT(sender);
        EXPECT(plain, 1, N_SLOTS);
        assert_free_slots(sender, N_SLOTS - 1);
        ASSERT_EQ(seed_of(held), 1);
        shmc_frame_release(held);
        assert_free_slots(sender, N_SLOTS);

        shmc_channel_close(sender);
        for (size_t i = 0; i < ARRAY_SIZE(pool); i++)
                ASSERT_ENDS(pool[i], -EPIPE);
        shmc_channel_close(pool[0]);
        shmc_channel_close(pool[1]);
        shmc_channel_close(plain);
}

/* One that is stopped in its sleep must not swallow the wake-up that another needs. */
CONFORMANCE(a_frame_wakes_a_member_of_the_pool_that_can_take_it) {
        struct child *members[] = { remote_start(t->heap), remote_start(t->heap) };
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);

        for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
                ASSERT_EQ(remote_do(members[i], ORDER_OPEN, SHMC_SHARED), 0);
                remote_begin(members[i], ORDER_RECEIVE, 0);
        }
        for (size_t stopped = 0; stopped < ARRAY_SIZE(members); stopped++) {
                freeze(members[stopped]->pid);
                SEND(sender, stopped + 1, stopped + 1);
                ASSERT_EQ(remote_finish(members[!stopped]), stopped + 1);
                remote_begin(members[!stopped], ORDER_RECEIVE, 0);
                ASSERT_SYS(kill(members[stopped]->pid, SIGCONT));
                wait_until_asleep(members[stopped]->pid);
        }
        shmc_channel_close(sender);
        for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
                ASSERT_EQ(remote_finish(members[i]), -EPIPE);
                child_kill(members[i]);
        }
}
