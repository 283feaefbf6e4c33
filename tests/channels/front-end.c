/* SPDX-License-Identifier: MIT */

/* Channels while the front end is stopped or dead, and after it is back. */

#include <signal.h>

#include "tests/support/channels.h"
#include "tests/survival/rig.h"

#define HEAP "video"
#define CONFIG "[Heap " HEAP "]\n"

static void take_down(struct daemon *d, bool kills) {
        if (kills)
                ASSERT_EQ(daemon_end_front(d, SIGKILL), 128 + SIGKILL);
        else
                daemon_freeze(d);
}

static void bring_up(struct daemon *d) {
        if (d->pid == 0)
                daemon_start(d);
        else
                daemon_thaw(d);
}

/* The sender has made no call since the receivers opened, so it cannot have asked about them. */
TEST(frames_flow_from_the_opens_on_without_the_front_end, .n_loops = 2 * N_DEVICES) {
        static const uint64_t kinds[] = { 0, SHMC_SHARED, SHMC_LATEST };
        struct daemon *d = daemon_start(daemon_for_device(_i / 2, CONFIG));
        struct child *sleeper = remote_start(HEAP), *sender = remote_start(HEAP);
        shmc_channel *receivers[ARRAY_SIZE(kinds)];
        shmc *c = CONNECT();

        ASSERT_EQ(remote_do(sender, ORDER_OPEN, SHMC_SEND), 0);
        ASSERT_EQ(remote_do(sleeper, ORDER_OPEN, SHMC_SHARED), 0);
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                receivers[i] = open_end(c, HEAP, kinds[i]);
        take_down(d, _i % 2);

        for (uint64_t seed = 1; seed <= 5 * N_SLOTS; seed++) {
                ASSERT(!is_readable(receivers[0]), "nothing was sent");
                ASSERT_EQ(remote_do(sender, ORDER_SEND, seed), 0);
                for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                        ASSERT(is_readable(receivers[i]), "a frame was sent");
                        EXPECT(receivers[i], seed, seed);
                }
        }

        /* Sleepers are woken in both directions. */
        remote_begin(sleeper, ORDER_RECEIVE, 0);
        for (uint64_t seed = 101; seed <= 100 + N_SLOTS; seed++)
                ASSERT_EQ(remote_do(sender, ORDER_SEND, seed), 0);
        ASSERT_EQ(remote_finish(sleeper), 101);
        remote_begin(sender, ORDER_SEND, 200);
        EXPECT(receivers[0], 101, 100 + N_SLOTS);
        EXPECT(receivers[1], 102, 100 + N_SLOTS);
        ASSERT_EQ(remote_finish(sender), 0);

        bring_up(d);
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                EXPECT(receivers[i], 200, 200);
                shmc_channel_close(receivers[i]);
        }
        child_kill(sleeper);
        child_kill(sender);
        assert_nothing_is_left(d, c, 1);
        shmc_disconnect(c);
}

TEST(a_close_needs_no_front_end, .n_loops = 2) {
        struct daemon *d = daemon_start(daemon_for_device(0, CONFIG));
        shmc *c = CONNECT();
        shmc_channel *sender = open_end(c, HEAP, SHMC_SEND);
        shmc_channel *leaves = open_end(c, HEAP, 0), *stays = open_end(c, HEAP, 0);

        take_down(d, _i);
        SEND(sender, 1, N_SLOTS);
        EXPECT(stays, 1, N_SLOTS);
        ASSERT_EQ(seed_of(RECEIVE(leaves)), 1);
        shmc_channel_close(leaves);
        assert_free_slots(sender, N_SLOTS);
        shmc_channel_close(sender);
        ASSERT_ENDS(stays, -EPIPE);
        shmc_channel_close(stays);

        bring_up(d);
        assert_nothing_is_left(d, c, 1);
        shmc_disconnect(c);
}

TEST(the_next_front_end_clears_up_after_those_who_died_meanwhile, .n_loops = N_DEVICES) {
        struct daemon *d = daemon_start(daemon_for_device(_i, CONFIG));
        struct child *first = remote_start(HEAP), *member = remote_start(HEAP);
        shmc *c = CONNECT();
        shmc_channel *receiver, *successor;

        ASSERT_EQ(remote_do(first, ORDER_OPEN, SHMC_SEND), 0);
        ASSERT_EQ(remote_do(member, ORDER_OPEN, SHMC_SHARED), 0);
        receiver = open_end(c, HEAP, SHMC_SHARED);
        take_down(d, true);
        ASSERT_EQ(remote_do(first, ORDER_SEND, 1), 0);
        ASSERT_EQ(remote_do(first, ORDER_SEND, 2), 0);
        ASSERT_EQ(remote_do(first, ORDER_ACQUIRE, 99), 0);
        ASSERT_EQ(remote_do(member, ORDER_RECEIVE, 0), 1);
        child_kill(first);
        child_kill(member);
        EXPECT(receiver, 2, 2);

        bring_up(d);
        ASSERT_ENDS(receiver, -ECONNRESET);
        daemon_restart(d, SIGKILL);
        ASSERT_CHANNEL_FAILS(c, CHANNEL, -EEXIST, "", .heap = HEAP, .flags = SHMC_SEND,
                             .slot_size = 1);
        successor = open_end(c, HEAP, SHMC_SEND);
        daemon_restart(d, SIGTERM);
        ASSERT_CHANNEL_FAILS(c, CHANNEL, -EBUSY, "", .heap = HEAP, .flags = SHMC_SEND,
                             .slot_size = SLOT_SIZE, .n_slots = N_SLOTS);
        assert_free_slots(successor, N_SLOTS);
        ASSERT_EMPTY(receiver);
        SEND(successor, 3, 4);
        EXPECT(receiver, 3, 4);

        shmc_channel_close(successor);
        shmc_channel_close(receiver);
        assert_nothing_is_left(d, c, 1);
        ASSERT(!*daemon_log(d), "shmd has complained");
        shmc_disconnect(c);
}

TEST(an_open_that_waits_outlasts_the_front_end) {
        struct daemon *d = daemon_start(daemon_for_device(0, CONFIG));
        struct child *receiver = remote_start(HEAP);
        shmc *c = CONNECT();
        shmc_channel *sender;

        remote_begin(receiver, ORDER_OPEN, 0);
        daemon_restart(d, SIGKILL);
        sender = open_end(c, HEAP, SHMC_SEND);
        SEND(sender, 1, 1);
        ASSERT_EQ(remote_finish(receiver), 0);
        ASSERT_EQ(remote_do(receiver, ORDER_RECEIVE, 0), 1);
        shmc_channel_close(sender);
        shmc_disconnect(c);
}
