/* SPDX-License-Identifier: MIT */

/* The descriptor that tells of a set's newer versions. */

#include <fcntl.h>
#include <poll.h>
#include <signal.h>

#include "tests/support/groups.h"
#include "tests/support/harness.h"

TEST(descriptor_is_readable_while_a_newer_version_exists) {
        shmc *c = daemon_connect(DAEMON_START());
        uint64_t first = PUBLISH(c, "net", 1);
        shmc_set *s = OPEN_VERSION(c, "net"), *late = OPEN_VERSION(c, "net"), *draft;
        int fd = ASSERT_OK(shmc_set_get_fd(s));

        ASSERT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
        draft = build_sample(OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE), 2);
        ASSERT_FAILS(shmc_set_get_fd(draft), -EINVAL, "draft");
        PUBLISH(c, "other", 1);
        ck_assert(!fd_is_readable(fd));

        ASSERT_OK(shmc_set_commit(draft));
        ck_assert(!fd_is_readable(ASSERT_OK(shmc_set_get_fd(draft))));
        wait_for_fd(fd, POLLIN);
        wait_for_fd(ASSERT_OK(shmc_set_get_fd(late)), POLLIN);
        ASSERT_OK(shmc_set_resume(s, NULL));
        ck_assert(!fd_is_readable(fd) && fd_is_readable(shmc_set_get_fd(late)));

        ASSERT_OK(shmc_set_resume(s, SHMC_OPTIONS(set, .version = first)));
        wait_for_fd(fd, POLLIN);
        ASSERT_OK(shmc_set_unlink(c, NULL, "net"));
        ck_assert(!fd_is_readable(fd));

        ASSERT_OK(shmc_set_suspend(s));
        PUBLISH(c, "net", 3);
        wait_for_fd(fd, POLLIN);
        ASSERT_EQ(shmc_set_get_fd(s), fd);
        shmc_set_close(s);
        ASSERT_EQ(fcntl(fd, F_GETFD), -1);
        shmc_set_close(late);
        shmc_set_close(draft);
        shmc_disconnect(c);
}

TEST(build_that_a_resume_would_refuse_is_not_told) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *s, *any;

        BUILD(c, "net", 1, .fingerprint = "f");
        s = OPEN_VERSION(c, "net", .fingerprint = "f");
        any = OPEN_VERSION(c, "net");
        ASSERT_OK(shmc_set_get_fd(s));
        BUILD(c, "net", 2, .fingerprint = "g");
        wait_for_fd(ASSERT_OK(shmc_set_get_fd(any)), POLLIN);
        ck_assert(!fd_is_readable(shmc_set_get_fd(s)));
        PUBLISH(c, "net", 3);
        wait_for_fd(shmc_set_get_fd(s), POLLIN);
        shmc_set_close(s);
        shmc_set_close(any);
        shmc_disconnect(c);
}

static void publish_apart(const struct daemon *d, uint64_t seed) {
        shmc *c = daemon_connect(d);

        PUBLISH(c, "net", seed);
        shmc_disconnect(c);
}

TEST(idle_client_is_told_after_a_restart_and_of_a_stop, .n_loops = 2) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        shmc_set *s;
        int fd;

        publish_apart(d, 1);
        s = OPEN_VERSION(c, "net");
        fd = ASSERT_OK(shmc_set_get_fd(s));
        daemon_restart(d, SIGKILL);
        daemon_restart(d, SIGTERM);
        ck_assert(!fd_is_readable(fd));
        publish_apart(d, 2);
        wait_for_fd(fd, POLLIN);
        daemon_restart(d, SIGKILL);
        ck_assert(fd_is_readable(fd));
        ASSERT_OK(shmc_set_resume(s, NULL));
        ck_assert(!fd_is_readable(fd));

        daemon_stop(d);
        daemon_start(d);
        if (_i == 1) /* another call finds the new session first */
                ASSERT_OK(shmc_sync(c));
        wait_for_fd(fd, POLLIN);
        ASSERT_FAILS(shmc_set_resume(s, NULL), -ENOENT, "no set");
        ck_assert(!fd_is_readable(fd));
        publish_apart(d, 3);
        wait_for_fd(fd, POLLIN);
        ASSERT_OK(shmc_set_resume(s, NULL));
        ck_assert(!fd_is_readable(fd));
        assert_sample(s, 3);
        shmc_set_close(s);
        shmc_disconnect(c);
}

static void close_inherited(struct child *parent, void *s) {
        ASSERT_FAILS(shmc_set_get_fd(s), -ECHILD, "fork");
        shmc_set_close(s);
}

TEST(forked_child_leaves_the_watch_alone) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *s = (PUBLISH(c, "net", 1), OPEN_VERSION(c, "net"));
        int fd = ASSERT_OK(shmc_set_get_fd(s));

        child_join(child_start(close_inherited, s));
        ck_assert(!fd_is_readable(fd));
        PUBLISH(c, "net", 2);
        wait_for_fd(fd, POLLIN);
        shmc_set_close(s);
        shmc_disconnect(c);
}

static void watch_and_linger(struct child *parent, void *argument) {
        ASSERT_OK(shmc_set_get_fd(OPEN_VERSION(CONNECT(), "net")));
        meet(parent);
        linger();
}

TEST(watches_have_a_limit_and_end_with_their_set_or_process) {
        struct daemon *d = DAEMON_START(.config = "[Limits]\nWatches=1\n", .split = true);
        shmc *c = daemon_connect(d);
        shmc_set *s = (PUBLISH(c, "net", 1), OPEN_VERSION(c, "net"));
        struct child *child = child_start(watch_and_linger, NULL);
        size_t n_fds;

        meet(child);
        ASSERT_FAILS(shmc_set_get_fd(s), -EDQUOT, "Watches=");
        child_kill(child);
        WAIT_UNTIL(shmc_set_get_fd(s) >= 0);

        n_fds = count_fds(d->keeper_pid);
        shmc_set_close(s);
        WAIT_UNTIL(count_fds(d->keeper_pid) < n_fds);
        s = OPEN_VERSION(c, "net");
        ASSERT_OK(shmc_set_get_fd(s));
        shmc_set_close(s);
        shmc_disconnect(c);
}
