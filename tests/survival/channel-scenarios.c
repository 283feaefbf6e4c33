/* SPDX-License-Identifier: MIT */

/* The requests about channels, which lie outside the ledger's heap. See sweep.h. */

#include "tests/support/channels.h"
#include "tests/survival/sweep.h"

static int try_open(shmc *c, uint64_t flags, shmc_channel **ret) {
        return expect(shmc_channel_open(c, CHANNEL,
                                        SHMC_OPTIONS(channel, .flags = flags,
                                                     .slot_size = SLOT_SIZE, .n_slots = N_SLOTS),
                                        ret),
                      0);
}

/* An end that a repeat had left behind would keep the channel. */
static void close_both(struct run *run, shmc_channel *sender, shmc_channel *receiver) {
        shmc_channel_close(sender);
        shmc_channel_close(receiver);
        ASSERT_CHANNEL_FAILS(run->ledger->sides[0], CHANNEL, -ENOENT, "", .flags = 0);
}

static void make_channel(struct run *run) {
        shmc **sides = run->ledger->sides;
        shmc_channel *sender = NULL, *receiver;

        RISK(run, try_open(sides[0], SHMC_SEND, &sender));
        receiver = open_end(sides[1], NULL, 0);
        SEND(sender, 1, 2);
        EXPECT(receiver, 1, 2);
        close_both(run, sender, receiver);
}

/* It gets what the only receiver before it left, also after an open that failed. */
static void inherit_frames(struct run *run) {
        shmc **sides = run->ledger->sides;
        shmc_channel *sender = open_end(sides[0], NULL, SHMC_SEND);
        shmc_channel *receiver = open_end(sides[1], NULL, SHMC_SHARED);

        SEND(sender, 1, 3);
        ASSERT_EQ(seed_of(RECEIVE(receiver)), 1);
        receiver = shmc_channel_close(receiver);
        RISK(run, try_open(sides[1], 0, &receiver));
        EXPECT(receiver, 2, 3);
        assert_free_slots(sender, N_SLOTS);
        close_both(run, sender, receiver);
}

/* The receiver hears of one ending, whatever became of the successor's first try. */
static void take_channel_over(struct run *run) {
        shmc **sides = run->ledger->sides;
        shmc_channel *sender = open_end(sides[0], NULL, SHMC_SEND);
        shmc_channel *receiver = open_end(sides[1], NULL, 0);

        SEND(sender, 1, 1);
        sender = shmc_channel_close(sender);
        RISK(run, try_open(sides[0], SHMC_SEND, &sender));
        SEND(sender, 2, 2);
        EXPECT(receiver, 1, 1);
        ASSERT_ENDS(receiver, -EPIPE);
        EXPECT(receiver, 2, 2);
        close_both(run, sender, receiver);
}

static int close_and_wait(shmc *c, shmc_channel **ch) {
        *ch = shmc_channel_close(*ch);
        return expect(shmc_sync(c), 0);
}

static void end_channel(struct run *run) {
        shmc **sides = run->ledger->sides;
        shmc_channel *sender = open_end(sides[0], NULL, SHMC_SEND);
        shmc_channel *receiver = open_end(sides[1], NULL, 0);

        ASSERT_OK(close_and_wait(sides[0], &sender));
        RISK(run, close_and_wait(sides[1], &receiver));
        close_both(run, NULL, NULL);
}

const struct scenario channel_scenarios[] = {
        SCENARIO(make_channel),
        SCENARIO(inherit_frames),
        SCENARIO(take_channel_over),
        SCENARIO(end_channel),
        {},
};
