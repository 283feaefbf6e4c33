/* SPDX-License-Identifier: MIT */

/* What the other ends of a channel see when one closes or dies, and its successor. */

#include <poll.h>

#include "tests/conformance/target.h"
#include "tests/support/channels.h"

static const uint64_t kinds[] = { 0, SHMC_SHARED, SHMC_LATEST };
#define N_KINDS ARRAY_SIZE(kinds)

static int stop_at_pid(const struct msg_channel_row *row, const struct msg_end_row ends[],
                       void *pid) {
        for (size_t i = 0; i < row->n_ends; i++)
                if ((pid_t)ends[i].pid == *(pid_t *)pid)
                        return -EEXIST;
        return 0;
}

/* Returns once the daemon has let go of its end. */
static void leave(struct target *t, struct child *remote, bool dies) {
        pid_t pid = remote->pid;

        if (!dies)
                ASSERT_EQ(remote_do(remote, ORDER_CLOSE, 0), 0);
        child_kill(remote);
        WAIT_UNTIL(inspect_channels(t->c, t->heap, stop_at_pid, &pid) >= 0);
}

#define START_REMOTES(array, t)                           \
        for (size_t i_ = 0; i_ < ARRAY_SIZE(array); i_++) \
        (array)[i_] = remote_start((t)->heap)

CONFORMANCE(the_only_receiver_leaves_what_it_had_not_received_to_the_next) {
        struct child *remotes[4];

        START_REMOTES(remotes, t);
        for (size_t i = 0; i < ARRAY_SIZE(remotes); i++) {
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND), *next;

                ASSERT_EQ(remote_do(remotes[i], ORDER_OPEN, kinds[i / 2]), 0);
                SEND(sender, 1, N_SLOTS);
                ASSERT_EQ(remote_do(remotes[i], ORDER_RECEIVE, 0), 1);
                leave(t, remotes[i], i % 2);
                ASSERT_NO_SLOT(sender);

                next = open_end(t->c, t->heap, kinds[i / 2]);
                assert_free_slots(sender, 1);
                SEND(sender, N_SLOTS + 1, N_SLOTS + 1);
                EXPECT(next, 2, N_SLOTS + 1);
                ASSERT_EMPTY(next);
                assert_free_slots(sender, N_SLOTS);
                shmc_channel_close(next);
                shmc_channel_close(sender);
        }
}

CONFORMANCE(a_receiver_that_leaves_wakes_the_sender) {
        struct child *remotes[2 * N_KINDS], *sender = remote_start(t->heap);

        START_REMOTES(remotes, t);
        for (size_t i = 0; i < ARRAY_SIZE(remotes); i++) {
                shmc_channel *stays;

                ASSERT_EQ(remote_do(sender, ORDER_OPEN, SHMC_SEND), 0);
                ASSERT_EQ(remote_do(remotes[i], ORDER_OPEN, kinds[i / 2]), 0);
                stays = open_end(t->c, t->heap, 0);
                ASSERT_EQ(remote_do(sender, ORDER_SEND, 1), 0);
                ASSERT_EQ(remote_do(remotes[i], ORDER_RECEIVE, 0), 1);
                EXPECT(stays, 1, 1);
                for (uint64_t seed = 2; seed <= N_SLOTS; seed++)
                        ASSERT_EQ(remote_do(sender, ORDER_SEND, seed), 0);

                /* Only the slot that the remote holds can come free. */
                remote_begin(sender, ORDER_SEND, N_SLOTS + 1);
                leave(t, remotes[i], i % 2);
                ASSERT_EQ(remote_finish(sender), 0);
                EXPECT(stays, 2, N_SLOTS + 1);
                shmc_channel_close(stays);
                ASSERT_OK(shmc_sync(t->c));
                ASSERT_EQ(remote_do(sender, ORDER_CLOSE, 0), 0);
        }
        child_kill(sender);
}

CONFORMANCE(a_pool_takes_over_from_a_member) {
        struct child *remotes[2];

        START_REMOTES(remotes, t);
        for (size_t dies = 0; dies < ARRAY_SIZE(remotes); dies++) {
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
                shmc_channel *member = open_end(t->c, t->heap, SHMC_SHARED);

                ASSERT_EQ(remote_do(remotes[dies], ORDER_OPEN, SHMC_SHARED), 0);
                SEND(sender, 1, N_SLOTS);
                ASSERT_EQ(remote_do(remotes[dies], ORDER_RECEIVE, 0), 1);
                leave(t, remotes[dies], dies);
                EXPECT(member, 2, N_SLOTS);
                ASSERT_EMPTY(member);
                assert_free_slots(sender, N_SLOTS);
                shmc_channel_close(member);
                shmc_channel_close(sender);
        }
}

CONFORMANCE(receivers_get_what_was_sent_and_then_how_the_sender_ended) {
        struct child *remotes[2 * N_KINDS];

        START_REMOTES(remotes, t);
        for (size_t i = 0; i < ARRAY_SIZE(remotes); i++) {
                uint64_t kind = kinds[i / 2];
                int ending = i % 2 ? -ECONNRESET : -EPIPE;
                shmc_channel *receiver, *successor;

                ASSERT_EQ(remote_do(remotes[i], ORDER_OPEN, SHMC_SEND), 0);
                receiver = open_end(t->c, t->heap, kind);
                ASSERT_EQ(remote_do(remotes[i], ORDER_SEND, 1), 0);
                ASSERT_EQ(remote_do(remotes[i], ORDER_SEND, 2), 0);
                ASSERT_EQ(remote_do(remotes[i], ORDER_ACQUIRE, 99), 0);
                leave(t, remotes[i], i % 2);

                EXPECT(receiver, kind == SHMC_LATEST ? 2 : 1, 2);
                ASSERT(is_readable(receiver), "the ending is there to be received");
                ASSERT_ENDS(receiver, ending);
                ASSERT_NO_FRAME(shmc_channel_receive, receiver, 0, i % 2 ? -EAGAIN : -EPIPE);
                ASSERT_EQ(is_readable(receiver), ending == -EPIPE);

                successor = open_end(t->c, t->heap, SHMC_SEND);
                ASSERT_EMPTY(receiver);
                SEND(successor, 3, 3);
                ASSERT(is_readable(receiver), "the successor has sent");
                EXPECT(receiver, 3, 3);
                assert_free_slots(successor, N_SLOTS - (kind == SHMC_LATEST));
                shmc_channel_close(successor);
                ASSERT_ENDS(receiver, -EPIPE);
                shmc_channel_close(receiver);
        }
}

CONFORMANCE(every_ending_comes_before_the_frames_of_a_successor) {
        struct child *remotes[2];

        START_REMOTES(remotes, t);
        for (size_t i = 0; i < ARRAY_SIZE(remotes); i++) {
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
                shmc_channel *receiver = open_end(t->c, t->heap, kinds[i]);
                struct shmc_frame *held;

                SEND(sender, 1, 2);
                held = RECEIVE(receiver);
                shmc_channel_close(sender);
                ASSERT_OK(shmc_sync(t->c));
                ASSERT_EQ(remote_do(remotes[i], ORDER_OPEN, SHMC_SEND), 0);
                ASSERT_EQ(remote_do(remotes[i], ORDER_SEND, 3), 0);
                leave(t, remotes[i], true);
                sender = open_end(t->c, t->heap, SHMC_SEND);
                SEND(sender, 4, 4);
                ASSERT_NO_SLOT(sender);

                ASSERT_EQ(seed_of(held), 1);
                EXPECT(receiver, 2, 2);
                ASSERT_ENDS(receiver, -EPIPE);
                EXPECT(receiver, 3, 3);
                ASSERT_ENDS(receiver, -ECONNRESET);
                EXPECT(receiver, 4, 4);
                ASSERT_EMPTY(receiver);
                assert_free_slots(sender, N_SLOTS - 1);
                shmc_channel_close(receiver);
                shmc_channel_close(sender);
        }
}

CONFORMANCE(a_latest_receiver_sees_an_ending_before_the_frames_of_a_successor) {
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *latest = open_end(t->c, t->heap, SHMC_LATEST);

        SEND(sender, 1, 1);
        EXPECT(latest, 1, 1);
        shmc_channel_close(sender);
        sender = open_end(t->c, t->heap, SHMC_SEND);
        SEND(sender, 2, 20);
        ASSERT_ENDS(latest, -EPIPE);
        EXPECT(latest, 20, 20);
        shmc_channel_close(latest);
        shmc_channel_close(sender);
}

CONFORMANCE(a_late_latest_receiver_gets_the_ending_if_it_took_the_predecessors_frame) {
        for (int is_quick = 0; is_quick < 2; is_quick++) {
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND), *late;
                shmc_channel *first = open_end(t->c, t->heap, 0);

                SEND(sender, 1, 1);
                shmc_channel_close(sender);
                sender = open_end(t->c, t->heap, SHMC_SEND);
                late = open_end(t->c, t->heap, SHMC_LATEST);
                if (is_quick)
                        EXPECT(late, 1, 1);
                SEND(sender, 2, 2);
                if (is_quick)
                        ASSERT_ENDS(late, -EPIPE);
                EXPECT(late, 2, 2);
                shmc_channel_close(late);
                shmc_channel_close(first);
                shmc_channel_close(sender);
        }
}

CONFORMANCE(the_successor_of_a_sender_that_sent_nothing_has_every_slot) {
        for (size_t i = 0; i < N_KINDS; i++) {
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
                shmc_channel *receiver = open_end(t->c, t->heap, kinds[i]);

                shmc_channel_close(sender);
                sender = open_end(t->c, t->heap, SHMC_SEND);
                assert_free_slots(sender, N_SLOTS);
                SEND(sender, 1, 1);
                ASSERT_ENDS(receiver, -EPIPE);
                ASSERT_EQ(RECEIVE(receiver)->sequence, 1);
                shmc_channel_close(receiver);
                shmc_channel_close(sender);
        }
}

CONFORMANCE(a_receiver_that_opens_after_the_close_gets_the_ending_too) {
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *first = open_end(t->c, t->heap, 0);

        SEND(sender, 1, 2);
        shmc_channel_close(sender);
        for (size_t i = 0; i < N_KINDS; i++) {
                shmc_channel *late = open_end(t->c, t->heap, kinds[i]);

                ASSERT(is_readable(late), "a call would not wait");
                if (kinds[i] == SHMC_LATEST)
                        EXPECT(late, 2, 2);
                ASSERT_NO_FRAME(shmc_channel_receive, late, 0, -EPIPE);
                shmc_channel_close(late);
        }
        EXPECT(first, 1, 2);
        ASSERT_ENDS(first, -EPIPE);
        shmc_channel_close(first);
}

CONFORMANCE(the_death_of_the_sender_wakes_sleepers_and_pollers) {
        struct child *sender = remote_start(t->heap), *sleeper = remote_start(t->heap);
        shmc_channel *poller;

        ASSERT_EQ(remote_do(sender, ORDER_OPEN, SHMC_SEND), 0);
        ASSERT_EQ(remote_do(sleeper, ORDER_OPEN, 0), 0);
        poller = open_end(t->c, t->heap, SHMC_SHARED);
        ASSERT(!is_readable(poller), "nothing was sent");
        remote_begin(sleeper, ORDER_RECEIVE, 0);
        child_kill(sender);
        ASSERT_EQ(remote_finish(sleeper), -ECONNRESET);
        wait_for_fd(shmc_channel_get_fd(poller), POLLIN);
        ASSERT_NO_FRAME(shmc_channel_receive, poller, 0, -ECONNRESET);
        shmc_channel_close(poller);

        remote_begin(sleeper, ORDER_RECEIVE, 0);
        poller = open_end(t->c, t->heap, SHMC_SEND);
        SEND(poller, 1, 1);
        ASSERT_EQ(remote_finish(sleeper), 1);
        shmc_channel_close(poller);

        /* The last end dies with a frame in its hands. */
        leave(t, sleeper, true);
        WAIT_UNTIL(heap_info(t->c, t->heap).reserved == 0);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -ENOENT, "", .heap = t->heap);
}

CONFORMANCE(a_shutdown_is_a_close_that_leaves_held_frames_valid) {
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *leaves = open_end(t->c, t->heap, 0), *stays = open_end(t->c, t->heap, 0);
        struct shmc_frame *held, *unsent;

        SEND(sender, 1, 2);
        held = RECEIVE(leaves);
        ASSERT_OK(shmc_channel_shutdown(leaves));
        ASSERT_ENDS(leaves, -ESHUTDOWN);
        EXPECT(stays, 1, 2);
        for (uint64_t seed = 3; seed < 3 * N_SLOTS; seed++) {
                SEND(sender, seed, seed);
                EXPECT(stays, seed, seed);
        }
        ASSERT_EQ(seed_of(held), 1);
        assert_free_slots(sender, N_SLOTS - 1);
        shmc_frame_release(held);
        assert_free_slots(sender, N_SLOTS);

        unsent = fill_frame(ACQUIRE(sender), 99);
        ASSERT_OK(shmc_channel_shutdown(sender));
        ASSERT_FAILS(shmc_frame_send(unsent), -ESHUTDOWN, "");
        ASSERT_NO_FRAME(shmc_channel_acquire, sender, SHMC_FOREVER, -ESHUTDOWN);
        ASSERT_ENDS(stays, -EPIPE);
        ASSERT_EQ(seed_of(unsent), 99);
        shmc_channel_close(leaves);
        shmc_channel_close(stays);
        shmc_channel_close(sender);
}
