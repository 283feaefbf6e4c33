/* SPDX-License-Identifier: MIT */

/* When the keeper dies its memory is gone, and everything else carries on. */

#include <signal.h>
#include <sys/prctl.h>

#include "tests/support/channels.h"
#include "tests/survival/rig.h"

#define REPORT ") is gone, and with it"

enum set_up {
        PLAIN,
        SPLIT,
        BOTH_DIE,
        N_SET_UPS
};

static struct daemon *start_as(enum set_up set_up, int device) {
        struct daemon *d = daemon_for_device(device, "[Heap small]\nMaxSize=2M\n");

        d->options.split = set_up != PLAIN;
        return daemon_start(d);
}

static void replace_keeper(struct daemon *d, enum set_up set_up) {
        size_t n_reports = count_occurrences(daemon_log(d), REPORT);

        if (set_up == BOTH_DIE)
                daemon_end_front(d, SIGKILL);
        if (set_up == PLAIN)
                ASSERT_SYS(kill(daemon_keeper_pid(d), SIGKILL));
        else
                daemon_end_keeper(d, SIGKILL);
        if (set_up != BOTH_DIE)
                WAIT_UNTIL(count_occurrences(daemon_log(d), REPORT) > n_reports);
        daemon_start(d);
}

TEST(what_is_gone_is_stale_and_the_handle_works_on, .n_loops = N_SET_UPS * N_DEVICES) {
        enum set_up set_up = _i % N_SET_UPS;
        struct daemon *d = start_as(set_up, _i / N_SET_UPS);
        shmc *c = CONNECT();
        shmc_buffer *old = ALLOC(c, 100), *guarded = ALLOC(c, 100, .flags = SHMC_GUARD), *new;
        const char *plain = EXPORT(old), *holding = EXPORT(old, .flags = SHMC_HOLD);
        pid_t front = d->pid;

        CREATE_HEAP(c, "made");
        replace_keeper(d, set_up);
        ASSERT_EXPORT_FAILS(old, -ESTALE, "");
        ASSERT_FAILS(shmc_check(guarded), -ESTALE, "");
        ASSERT_IMPORT_FAILS(c, plain, -ESTALE, "");
        ASSERT_IMPORT_FAILS(c, holding, -ESTALE, "");
        ASSERT_FAILS(shmc_revoke(c, holding), -ESTALE, "");
        ASSERT_ALLOC_FAILS(c, 1, -ENOENT, "made", .heap = "made");
        ASSERT_EQ(heap_info(c, "small").max_size, 2 * MIB);
        ASSERT_EQ(daemon_status(c).n_buffers, 0);

        new = ALLOC(c, 200);
        ck_assert_uint_gt(shmc_buffer_id(new), shmc_buffer_id(guarded));
        fill(new, 2);
        ASSERT_FAILS(shmc_write(old, 0, "x", 1), -ESTALE, "keeper");
        if (!d->options.model)
                memset(shmc_buffer_address(old), 1,
                       100); /* neither faults nor reaches the new one */

        /* Letting go of the old ones takes nothing from the new. */
        shmc_release(old);
        shmc_release(guarded);
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(heap_info(c, NULL).used, 200);
        old = IMPORT(c, EXPORT(new));
        ASSERT_FILLED(old, 2);

        if (set_up != BOTH_DIE) {
                ASSERT_EQ(daemon_status(c).pid, front);
                ASSERT_CONTAINS(daemon_log(d), REPORT " 2 buffers");
                ASSERT_EQ(count_occurrences(daemon_log(d), "keeper (pid"), 1);
        }
        shmc_release(old);
        shmc_release(new);
        shmc_disconnect(c);
}

static void wait_for_room(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        ALLOC(c, 2 * MIB, .heap = "small");
        meet(parent);
        fill(ALLOC(c, 100, .heap = "small", .wait_usec = SHMC_FOREVER), 1);
}

TEST(waiting_call_is_served_by_the_next_keeper, .n_loops = N_SET_UPS) {
        struct daemon *d = start_as(_i, 0);
        struct child *child = child_start(wait_for_room, NULL);

        meet(child);
        wait_until_asleep(child->pid);
        replace_keeper(d, _i);
        child_join(child);
}

static void allocate_dedicated(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        meet(parent);
        hear(parent);
        fill(ALLOC(c, 100, .flags = SHMC_DEDICATED), 1);
        ASSERT_EQ(heap_info(c, NULL).n_buffers, 1);
}

/* The front end waits for it, and says so only once however long that takes. */
TEST(call_that_the_keeper_left_unanswered_is_made_again) {
        struct daemon *d = start_as(SPLIT, 0);
        struct child *child = child_start(allocate_dedicated, NULL);
        shmc *c = CONNECT(), *none = NULL;

        meet(child);
        freeze(d->keeper_pid);
        tell(child, "allocate");
        WAIT_UNTIL(heap_info(c, NULL).reserved > 0);
        daemon_end_keeper(d, SIGKILL);
        daemon_wait_for_log(d, REPORT);
        ASSERT_FAILS(
                shmc_connect(SHMC_OPTIONS(connect, .timeout_usec = 250 * USEC_PER_MSEC), &none),
                -ETIMEDOUT, d->socket);

        daemon_start(d);
        child_join(child);
        ASSERT_EQ(count_occurrences(daemon_log(d), "\n"), 1);
        shmc_disconnect(c);
}

/* Batches use ids up fastest, and neither a restart nor a new keeper may bring one back. */
TEST(ids_never_come_again) {
        struct daemon *d = start_as(SPLIT, 0);
        uint64_t last = 0;
        shmc *c = CONNECT();

        for (int i = 0; i < 6; i++) {
                shmc_buffer *b = ALLOC(c, 1);

                ck_assert_uint_gt(shmc_buffer_id(b), last);
                shmc_release(b);
                for (int k = 0; k < 4; k++)
                        ASSERT_OK(churn(c, NULL));
                b = ALLOC(c, 1);
                last = shmc_buffer_id(b);
                shmc_release(b);
                if (i % 2)
                        replace_keeper(d, BOTH_DIE);
                else
                        daemon_restart(d, SIGKILL);
        }
        shmc_disconnect(c);
}

/* At the front end's own end, and when it is replaced. */
TEST(private_keeper_that_has_to_be_killed_is_reaped, .n_loops = 2) {
        struct daemon *d = DAEMON_START(.model = "910b");
        pid_t keeper = daemon_keeper_pid(d);
        shmc *c = CONNECT();
        shmc_buffer *b = ALLOC(c, 100, .heap = "@ascend:0", .flags = SHMC_NO_MAP);

        /* What the front end leaves behind comes here, and stays a zombie. */
        ASSERT_SYS(prctl(PR_SET_CHILD_SUBREAPER, 1));
        SIMCTL("stall", format("*:pid=%u", device_info(c, "ascend:0").driver_pid));
        ASSERT_SYS(kill(_i ? keeper : d->pid, SIGTERM));
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
        freeze(keeper);

        if (_i)
                shmc_disconnect(daemon_connect(d));
        else
                ASSERT_EQ(daemon_end_front(d, 0), 0);
        ASSERT_EQ(process_state(keeper), 0);
        shmc_release(b);
        shmc_disconnect(c);
}

/* No end's death would be noticed any more, so nobody may go on waiting. */
TEST(a_channel_goes_stale_and_wakes_its_ends, .n_loops = N_SET_UPS) {
        struct daemon *d = start_as(_i, 0);
        struct child *sleeper = remote_start(NULL);
        shmc *c = CONNECT();
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND), *poller = open_end(c, NULL, 0), *fresh;
        struct shmc_frame *frame = fill_frame(ACQUIRE(sender), 7);

        ASSERT_EQ(remote_do(sleeper, ORDER_OPEN, 0), 0);
        remote_begin(sleeper, ORDER_RECEIVE, 0);
        ASSERT(!is_readable(poller), "nothing was sent");
        replace_keeper(d, _i);
        ASSERT_EQ(remote_finish(sleeper), -ESTALE);
        WAIT_UNTIL(is_readable(poller));
        ASSERT_NO_FRAME(shmc_channel_receive, poller, 0, -ESTALE);

        /* The name is free, and closing the old ends takes nothing from the new. */
        fresh = open_end(c, NULL, SHMC_SEND);
        ASSERT_FAILS(shmc_frame_send(frame), -ESTALE, "keeper");
        shmc_channel_close(sender);
        shmc_channel_close(poller);
        poller = open_end(c, NULL, 0);
        SEND(fresh, 1, 1);
        EXPECT(poller, 1, 1);
        shmc_channel_close(poller);
        shmc_channel_close(fresh);
        shmc_disconnect(c);
}
