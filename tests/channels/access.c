/* SPDX-License-Identifier: MIT */

/* Who may open a channel's ends, and see it. */

#include "tests/isolation/users.h"
#include "tests/support/channels.h"

static int count_row(const struct msg_channel_row *row, const struct msg_end_row ends[], void *n) {
        ++*(size_t *)n;
        return 0;
}

static size_t count_channels(shmc *c) {
        size_t n = 0;

        ASSERT_OK(inspect_channels(c, NULL, count_row, &n));
        return n;
}

TEST(sending_needs_w_and_receiving_r) {
        static const uint64_t kinds[] = { 0, SHMC_SHARED, SHMC_LATEST };
        shmc *owner = (DAEMON_START(.config = TEAM_HEAP("team", "0640")), connect_as(OWNER));
        shmc *member = connect_as(MEMBER), *stranger = connect_as(STRANGER);
        shmc_channel *sender, *receivers[ARRAY_SIZE(kinds)];

        /* A stranger does not learn whether it exists, and is not kept waiting. */
        ASSERT_CHANNEL_FAILS(stranger, CHANNEL, -EACCES, "team", .heap = "team",
                             .wait_usec = SHMC_FOREVER);
        ASSERT_CHANNEL_FAILS(member, CHANNEL, -EACCES, "team", .heap = "team", .flags = SHMC_SEND,
                             .slot_size = 1);
        sender = open_end(owner, "team", SHMC_SEND);
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                ASSERT_CHANNEL_FAILS(stranger, CHANNEL, -EACCES, "team", .heap = "team",
                                     .flags = kinds[i]);
                receivers[i] = open_end(member, "team", kinds[i]);
        }
        SEND(sender, 1, 1);
        ASSERT_EQ(count_channels(member), 1);
        ASSERT_EQ(count_channels(stranger), 0);
        ASSERT_FAILS(inspect_channels(stranger, "team", count_row, NULL), -EACCES, "team");

        /* Nor can a reader take it over. */
        shmc_channel_close(sender);
        ASSERT_OK(shmc_sync(owner));
        ASSERT_CHANNEL_FAILS(member, CHANNEL, -EACCES, "team", .heap = "team", .flags = SHMC_SEND,
                             .slot_size = SLOT_SIZE, .n_slots = N_SLOTS);
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                EXPECT(receivers[i], 1, 1);
                shmc_channel_close(receivers[i]);
        }
}

TEST(each_user_has_names_of_its_own) {
        shmc *owner = (DAEMON_START(), connect_as(OWNER)), *stranger = connect_as(STRANGER);
        shmc_channel *sender = open_end(owner, NULL, SHMC_SEND);

        ASSERT_CHANNEL_FAILS(stranger, CHANNEL, -ENOENT, "");
        ASSERT_CHANNEL_FAILS(stranger, CHANNEL, -EACCES, "", .heap = "61001@host");
        shmc_channel_close(open_end(stranger, NULL, SHMC_SEND));
        shmc_channel_close(sender);
}

TEST(a_channel_can_have_as_many_receivers_as_is_stated) {
        shmc *c = (DAEMON_START(), CONNECT());
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND), *receivers[64];

        for (size_t i = 0; i < ARRAY_SIZE(receivers); i++)
                receivers[i] = open_end(c, NULL, 0);
        ASSERT_CHANNEL_FAILS(c, CHANNEL, -E2BIG, "64");
        ASSERT_CHANNEL_FAILS(c, CHANNEL, -E2BIG, "64", .flags = SHMC_SHARED);

        /* A place can be taken again and again, and nothing of its last holder stays. */
        for (uint64_t seed = 1; seed <= 3 * N_SLOTS; seed++) {
                SEND(sender, seed, seed);
                ASSERT_EQ(seed_of(RECEIVE(receivers[0])), seed);
                for (size_t i = 1; i < ARRAY_SIZE(receivers); i++)
                        EXPECT(receivers[i], seed, seed);
                shmc_channel_close(receivers[0]);
                receivers[0] = open_end(c, NULL, seed % 2 ? SHMC_SHARED : 0);
                ASSERT_EMPTY(receivers[0]);
        }
        assert_free_slots(sender, N_SLOTS);
        for (size_t i = 0; i < ARRAY_SIZE(receivers); i++)
                shmc_channel_close(receivers[i]);
        shmc_channel_close(sender);
        shmc_disconnect(c);
}

/* Neither the daemon nor a sender that never waits may collect anything for each of them. */
TEST(receivers_that_come_and_go_leave_nothing_behind) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = CONNECT();
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND | SHMC_LATEST);
        const pid_t pids[] = { getpid(), d->pid, d->keeper_pid };
        size_t n_fds[ARRAY_SIZE(pids)], n_mappings = 0;

        for (uint64_t seed = 1; seed <= 300; seed++) {
                shmc_channel *receiver = open_end(c, NULL, seed % 2 ? SHMC_LATEST : SHMC_SHARED);

                ASSERT_OK(shmc_channel_get_fd(receiver));
                /* The sender is idle for the last of them. */
                if (seed <= 150) {
                        SEND(sender, seed, seed);
                        EXPECT(receiver, seed, seed);
                }
                if (seed == 10) {
                        for (size_t i = 0; i < ARRAY_SIZE(pids); i++)
                                n_fds[i] = count_fds(pids[i]);
                        n_mappings = count_mappings("memfd:");
                }
                shmc_channel_close(receiver);
        }
        ASSERT_OK(shmc_sync(c));
        SEND(sender, 1, 1);
        for (size_t i = 0; i < ARRAY_SIZE(pids); i++)
                WAIT_UNTIL(count_fds(pids[i]) <= n_fds[i]);
        ck_assert_uint_le(count_mappings("memfd:"), n_mappings);
        shmc_channel_close(sender);
        shmc_disconnect(c);
}
