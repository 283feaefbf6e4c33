/* SPDX-License-Identifier: MIT */

/* Channels under an operator's limits and changes, and beside a sender that is idle. */

#include "client/lib/channel/end.h"
#include "client/lib/inspect.h"
#include "tests/support/channels.h"
#include "tests/survival/rig.h"

#define HEAP "video"
#define MORE_THAN_A_MAILBOX 200

TEST(a_channel_and_each_end_count_against_their_user) {
        shmc *c = (DAEMON_START(.config = "[Limits]\nChannels=3\n"), CONNECT());

        for (int round = 0; round < 2; round++) {
                shmc_channel *sender = open_end(c, NULL, SHMC_SEND), *receiver;

                ASSERT_CHANNEL_FAILS(c, "second", -EDQUOT, "Channels=", .flags = SHMC_SEND,
                                     .slot_size = 1);
                receiver = open_end(c, NULL, 0);
                ASSERT_CHANNEL_FAILS(c, CHANNEL, -EDQUOT, "Channels=", .flags = 0);
                shmc_channel_close(sender);
                shmc_channel_close(receiver);
        }
        shmc_disconnect(c);
}

/* What waits there counts against the daemon's own descriptor limit. */
TEST(a_mailbox_that_is_kept_unread_keeps_its_place) {
        shmc *c = (DAEMON_START(.config = "[Limits]\nChannels=3\n"), CONNECT());
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND), *receiver = NULL;
        int mailbox = dup(sender->mailbox);

        shmc_channel_close(open_end(c, NULL, 0));
        shmc_channel_close(sender);
        sender = open_end(c, NULL, SHMC_SEND);
        ASSERT_CHANNEL_FAILS(c, CHANNEL, -EDQUOT, "Channels=", .flags = 0);
        closep(&mailbox);
        WAIT_UNTIL(shmc_channel_open(c, CHANNEL, NULL, &receiver) == 0);
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
        shmc_disconnect(c);
}

TEST(any_number_of_receivers_read_the_frame_of_an_idle_sender) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = CONNECT();
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND | SHMC_LATEST), *receiver;
        struct shmc_frame *held;

        SEND(sender, 1, 1);
        for (int i = 0; i < MORE_THAN_A_MAILBOX; i++) {
                receiver = open_end(c, NULL, SHMC_LATEST);
                EXPECT(receiver, 1, 1);
                shmc_channel_close(receiver);
        }

        /* The sender cannot see this one's pin until the daemon has had room to introduce it. */
        receiver = open_end(c, NULL, SHMC_LATEST);
        held = RECEIVE(receiver);
        daemon_freeze(d);
        SEND(sender, 2, N_SLOTS);
        ASSERT_NO_SLOT(sender);
        daemon_thaw(d);
        SEND(sender, N_SLOTS + 1, 10 * N_SLOTS);
        ASSERT_EQ(seed_of(held), 1);
        EXPECT(receiver, 10 * N_SLOTS, 10 * N_SLOTS);
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
        shmc_disconnect(c);
}

TEST(a_latest_sender_hands_on_only_what_a_receiver_left) {
        shmc *c = (DAEMON_START(), CONNECT());
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND | SHMC_LATEST);
        shmc_channel *receiver = open_end(c, NULL, 0);

        SEND(sender, 1, 1);
        shmc_channel_close(receiver);
        receiver = open_end(c, NULL, 0);
        EXPECT(receiver, 1, 1);
        shmc_channel_close(receiver);
        SEND(sender, 2, 2);
        receiver = open_end(c, NULL, 0);
        ASSERT_EMPTY(receiver);
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
        shmc_disconnect(c);
}

static int drop(const struct msg_buffer_row *row, const struct msg_holder holders[], void *c) {
        ASSERT(row->flags & PROTO_SLOTS, "the buffer is not known as a channel's");
        ASSERT_EQ(inspect_drop(c, row->id), 0);
        return 0;
}

TEST(a_channel_outlasts_a_drop_and_the_removal_of_its_heap, .n_loops = N_DEVICES) {
        struct daemon *d = daemon_start(daemon_for_device(_i, "[Heap " HEAP "]\n"));
        shmc *c = CONNECT();
        shmc_channel *sender = open_end(c, HEAP, SHMC_SEND), *receiver = open_end(c, HEAP, 0);

        ASSERT_OK(inspect_buffers(c, HEAP, drop, c));
        configure(d, "");
        ASSERT_OK(inspect_reload(c));
        ASSERT_FAILS(shmc_heap_remove(c, HEAP), -EBUSY, "shmctl channels");
        SEND(sender, 1, N_SLOTS);
        EXPECT(receiver, 1, N_SLOTS);

        shmc_channel_close(sender);
        shmc_channel_close(receiver);
        ASSERT_OK(shmc_heap_remove(c, HEAP));
        assert_nothing_is_left(d, c, 1);
        shmc_disconnect(c);
}
