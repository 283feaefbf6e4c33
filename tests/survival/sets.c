/* SPDX-License-Identifier: MIT */

/* Sets over a restart, and over the keeper's death. */

#include <signal.h>

#include "tests/support/sets.h"
#include "tests/survival/rig.h"

static void wait_and_read(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        hear(parent);
        announce_wait(parent);
        assert_sample(
                OPEN_VERSION(c, "model", .flags = *(uint64_t *)argument, .wait_usec = SHMC_FOREVER),
                1);
}

/* One waits for any version, and the other would build it if it could. */
TEST(draft_and_those_who_wait_for_it_carry_on, .n_loops = N_DEVICES) {
        struct daemon *d = daemon_start(daemon_for_device(_i, ""));
        struct child *waiters[] = { child_start(wait_and_read, &(uint64_t){ 0 }),
                                    child_start(wait_and_read, &(uint64_t){ SHMC_BUILD }) };
        shmc *c = CONNECT();
        shmc_set *draft =
                build_sample(OPEN_DRAFT(c, "model", .flags = SHMC_BUILD, .fingerprint = "f"), 1);

        for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
                tell(waiters[i], "open");
                let_wait(waiters[i], c);
        }
        daemon_restart(d, SIGKILL);
        ASSERT_OPEN_FAILS(c, "model", -EBUSY, .flags = SHMC_REPLACE);
        daemon_restart(d, SIGTERM);
        commit_and_close(draft);
        for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
                child_join(waiters[i]);

        daemon_restart(d, SIGKILL);
        ASSERT_OPEN_FAILS(c, "model", -EMEDIUMTYPE, .fingerprint = "g");
        shmc_set_close(OPEN_VERSION(c, "model", .fingerprint = "f"));
        shmc_disconnect(c);
}

static void build_and_linger(struct child *parent, void *argument) {
        build_sample(OPEN_DRAFT(CONNECT(), "model", .flags = SHMC_BUILD), 2);
        meet(parent);
        linger();
}

TEST(draft_of_a_builder_that_died_meanwhile_goes_to_the_next) {
        struct daemon *d = daemon_start(daemon_for_device(0, ""));
        struct child *builder = child_start(build_and_linger, NULL);
        shmc *c = CONNECT();
        shmc_set *draft;

        meet(builder);
        daemon_end_front(d, SIGKILL);
        child_kill(builder);
        daemon_start(d);
        draft = OPEN_DRAFT(c, "model", .flags = SHMC_BUILD, .wait_usec = SHMC_FOREVER);
        assert_nothing_is_left(d, c, 1);
        shmc_set_close(draft);
        shmc_disconnect(c);
}

TEST(version_numbers_rise_whatever_is_lost, .n_loops = N_DEVICES) {
        struct daemon *d = daemon_start(daemon_for_device(_i, ""));
        shmc *c = CONNECT();
        uint64_t first = PUBLISH(c, "model", 1), second;
        shmc_set *s, *draft;

        ASSERT_OK(shmc_set_unlink(c, NULL, "model"));
        daemon_restart(d, SIGKILL);
        second = PUBLISH(c, "model", 2);
        ck_assert_uint_gt(second, first);

        s = OPEN_VERSION(c, "model");
        draft = build_sample(OPEN_DRAFT(c, "model", .flags = SHMC_REPLACE), 3);
        daemon_end_front(d, SIGKILL);
        daemon_end_keeper(d, SIGKILL);
        daemon_start(d);
        ASSERT_OPEN_FAILS(c, "model", -ENOENT);
        ASSERT_FAILS(shmc_set_commit(draft), -ESTALE, "");
        ck_assert_uint_gt(PUBLISH(c, "model", 4), second);

        /* Letting go of the old ones takes nothing from the new. */
        shmc_set_close(draft);
        shmc_set_close(s);
        assert_newest(c, NULL, "model", 4);
        shmc_disconnect(c);
}
