/* SPDX-License-Identifier: MIT */

/* Versions that a build made, beside those that were published on purpose. */

#include <signal.h>

#include "tests/support/harness.h"
#include "tests/support/sets.h"

static void assert_build_opens(shmc *c, const char *fingerprint, uint64_t seed) {
        shmc_set *s = OPEN_VERSION(c, "net", .flags = SHMC_BUILD, .fingerprint = fingerprint);

        assert_sample(s, seed);
        shmc_set_close(s);
}

static void assert_build_is_refused(shmc *c, const char *fingerprint) {
        ASSERT_OPEN_FAILS(c, "net", -EMEDIUMTYPE, .flags = SHMC_BUILD, .fingerprint = fingerprint,
                          .wait_usec = SHMC_FOREVER);
        ASSERT_CONTAINS(shmc_last_error(), "published on purpose");
}

TEST(restarted_worker_gets_what_was_published_after_its_build) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        uint64_t version;

        BUILD(c, "net", 1, .fingerprint = "rev-1");
        PUBLISH(c, "net", 2);
        assert_build_opens(c, "rev-1", 2);
        version = PUBLISH(c, "net", 3, .fingerprint = "step-100");

        for (int restarted = 0; restarted <= 1; restarted++) {
                assert_build_opens(c, "rev-1", 3);
                assert_build_opens(c, "step-100", 3);
                assert_build_opens(c, NULL, 3);
                assert_build_is_refused(c, "rev-2");
                ASSERT_OPEN_FAILS(c, "net", -ENOENT, .flags = SHMC_BUILD, .fingerprint = "rev-1",
                                  .newer_than = version);
                ASSERT_OPEN_FAILS(c, "net", -EMEDIUMTYPE, .fingerprint = "rev-1");
                daemon_restart(d, SIGKILL);
        }
        ASSERT_EQ(assert_newest(c, NULL, "net", 3), version);
        shmc_disconnect(c);
}

TEST(version_that_follows_no_build_is_displaced_by_none) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *draft;

        BUILD(c, "net", 1, .fingerprint = "rev-1");
        draft = build_sample(OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE), 2);
        shmc_set_close(draft);
        BUILD(c, "net", 3, .fingerprint = "rev-2");

        ASSERT_OK(shmc_set_unlink(c, NULL, "net"));
        PUBLISH(c, "net", 4);
        assert_build_is_refused(c, "rev-2");
        ASSERT_OK(shmc_set_unlink(c, NULL, "net"));
        BUILD(c, "net", 5, .fingerprint = "rev-2");
        shmc_disconnect(c);
}

static void wait_to_build(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        announce_wait(parent);
        assert_build_is_refused(c, "rev-2");
}

TEST(waiting_build_does_not_displace_what_it_waited_for) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *draft = OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE);
        struct child *builder = child_start(wait_to_build, NULL);

        let_wait(builder, c);
        commit_and_close(build_sample(draft, 1));
        child_join(builder);
        shmc_disconnect(c);
}

TEST(resume_stays_with_the_model_that_was_asked_for) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *particular, *any;

        BUILD(c, "net", 1, .fingerprint = "rev-1");
        particular = OPEN_VERSION(c, "net", .fingerprint = "rev-1");
        any = OPEN_VERSION(c, "net");

        BUILD(c, "net", 2, .fingerprint = "rev-2");
        ASSERT_FAILS(shmc_set_resume(particular, NULL), -EMEDIUMTYPE, "rev-2");
        assert_sample(particular, 1);
        ASSERT_OK(shmc_set_resume(any, NULL));
        assert_sample(any, 2);

        ASSERT_OK(shmc_set_resume(particular, SHMC_OPTIONS(set, .fingerprint = "rev-2")));
        ASSERT_OK(shmc_set_suspend(particular));
        ASSERT_OK(shmc_set_resume(particular, NULL));
        assert_sample(particular, 2);

        PUBLISH(c, "net", 3, .fingerprint = "step-100");
        ASSERT_OK(shmc_set_resume(particular, NULL));
        assert_sample(particular, 3);
        shmc_set_close(any);
        shmc_set_close(particular);
        shmc_disconnect(c);
}
