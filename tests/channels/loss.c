/* SPDX-License-Identifier: MIT */

/* Channels whose slots go with a card's driver process. */

#include <poll.h>
#include <signal.h>

#include "tests/integration/cards.h"
#include "tests/support/channels.h"

static void assert_stale(shmc_channel *sender, shmc_channel *receiver) {
        struct shmc_frame *f;

        ASSERT(is_readable(sender) && is_readable(receiver), "a call would not wait");
        ASSERT_FAILS(shmc_channel_acquire(sender, SHMC_FOREVER, &f), -ESTALE, "lost its memory");
        ASSERT_FAILS(shmc_channel_receive(receiver, SHMC_FOREVER, &f), -ESTALE, "lost its memory");
}

/* The second half of the loops has it die while the front end is down. */
TEST(a_dead_driver_ends_its_channels_and_frees_their_names, .n_loops = 2 * N_VENDORS) {
        const struct vendor *vendor = &vendors[_i % N_VENDORS];
        struct daemon *d =
                DAEMON_START(.model = vendor->model, .config = cards_config(vendor), .split = true);
        struct child *sleeper = remote_start("card");
        shmc *c = CONNECT();
        shmc_channel *host = open_end(c, "@host", SHMC_SEND), *from_host = open_end(c, "@host", 0);
        shmc_channel *sender = open_end(c, "card", SHMC_SEND), *pooled, *again, *receiver;
        pid_t driver = (pid_t)device_info(c, vendor->card).driver_pid;
        struct shmc_frame *held, *unsent = NULL;

        pooled = open_end(c, "card", SHMC_SHARED);
        SEND(host, 1, 1);
        SEND(sender, 1, 1);
        held = RECEIVE(pooled);
        for (size_t i = 1; i < N_SLOTS; i++)
                unsent = ACQUIRE(sender);
        ASSERT_EQ(remote_do(sleeper, ORDER_OPEN, 0), 0);
        remote_begin(sleeper, ORDER_RECEIVE, 0);
        ASSERT(!is_readable(sender) && !is_readable(pooled), "both would wait");

        if (_i >= (int)N_VENDORS)
                daemon_end_front(d, SIGKILL);
        ASSERT_SYS(kill(driver, SIGKILL));
        WAIT_UNTIL(process_state(driver) == 0);
        daemon_start(d);
        ASSERT_EQ(remote_finish(sleeper), -ESTALE);
        wait_for_fd(shmc_channel_get_fd(sender), POLLIN);
        ASSERT_CONTAINS(daemon_wait_for_log(d, "Lost channel \"" CHANNEL "\" of heap card"),
                        "was killed by SIGKILL");
        assert_stale(sender, pooled);
        ASSERT_FAILS(shmc_frame_send(unsent), -ESTALE, "lost its memory");
        ASSERT_CHANNEL_FAILS(c, CHANNEL, -ENOENT, "", .heap = "card");

        /* With another shape, beside the old ends, whose closing leaves it alone. */
        again = OPEN_CHANNEL(c, CHANNEL, .heap = "card", .flags = SHMC_SEND, .slot_size = 64,
                             .wait_usec = SHMC_FOREVER);
        daemon_restart(d, SIGKILL);
        receiver = open_end(c, "card", 0);
        assert_stale(sender, pooled);
        shmc_frame_release(held);
        shmc_channel_close(pooled);
        shmc_channel_close(sender);
        child_kill(sleeper);
        ASSERT_OK(shmc_sync(c));
        SEND(again, 2, 3);
        EXPECT(receiver, 2, 3);
        EXPECT(from_host, 1, 1);

        shmc_channel_close(again);
        shmc_channel_close(receiver);
        shmc_channel_close(host);
        shmc_channel_close(from_host);
        WAIT_UNTIL(heap_info(c, "card").reserved == 0);
        shmc_disconnect(c);
}
