/* SPDX-License-Identifier: MIT */

/* Drafts that commit together, and opening a version by its number. */

#include <signal.h>
#include <sys/mman.h>

#include "tests/support/groups.h"
#include "tests/support/harness.h"

#define FOREVER .wait_usec = SHMC_FOREVER

static void assert_cancelled(struct commit *commit, const char *cause) {
        ASSERT_EQ(commit_join(commit), -ECANCELED);
        ASSERT_CONTAINS(commit->sentence, cause);
        ASSERT_EQ(shmc_set_version(commit->draft), 0);
}

static void close_all(shmc *c, shmc_set *const sets[], size_t n) {
        for (size_t i = 0; i < n; i++)
                shmc_set_close(sets[i]);
        shmc_disconnect(c);
}

TEST(group_appears_at_once_across_heaps_and_its_name_is_free_again, .tags = "threads") {
        struct daemon *d = DAEMON_START(.config = "[Heap other]\nMode=0666\n");
        shmc *c = daemon_connect(d);
        uint64_t last = 0;

        for (size_t n = 3; n > 0; n--) {
                shmc_set *drafts[3] = { MEMBER(c, "net", n, 10 * n, FOREVER) };
                struct commit *first = n > 1 ? commit_start_waiting(drafts[0], c) : NULL;
                uint64_t number;

                if (last == 0)
                        ASSERT_OPEN_FAILS(c, "net", -ENOENT);
                else
                        ASSERT_EQ(assert_newest(c, NULL, "net", 10 * (n + 1)), last);
                for (size_t i = 1; i < n; i++)
                        drafts[i] =
                                MEMBER(c, i == 1 ? "net" : "more", n, 10 * n + i, .heap = "other");
                number = first ? commit_together(drafts + 1, n - 1) : commit_together(drafts, 1);
                ASSERT_EQ(first ? commit_join(first) : 0, 0);

                ck_assert_uint_gt(number, last);
                ASSERT_EQ(assert_newest(c, NULL, "net", 10 * n), number);
                if (n > 1)
                        ASSERT_EQ(assert_newest(c, "other", "net", 10 * n + 1), number);
                last = number;
                for (size_t i = 0; i < n; i++)
                        shmc_set_close(drafts[i]);
        }
        shmc_disconnect(c);
}

TEST(wrong_groups_are_refused) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *drafts[] = { MEMBER(c, "a", 2, 1), MEMBER(c, "b", 2, 1) }, *s;
        char long_name[257] = {};

#define REFUSED(name, code, words, ...) \
        ASSERT_FAILS(shmc_set_open(c, name, SHMC_OPTIONS(set, __VA_ARGS__), &s), code, words)
        REFUSED("c", -E2BIG, "all of its 2", .flags = SHMC_BUILD, .group = "step", .group_size = 2);
        REFUSED("c", -EINVAL, "2, not 3", .flags = SHMC_BUILD, .group = "step", .group_size = 3);
        REFUSED("a", -EBUSY, "of its own", .flags = SHMC_BUILD, .group = "step", .group_size = 2);
        REFUSED("c", -EINVAL, "both or none", .flags = SHMC_BUILD, .group = "g");
        REFUSED("c", -EINVAL, "both or none", .flags = SHMC_BUILD, .group_size = 2);
        REFUSED("c", -EINVAL, "only a draft", .group = "g", .group_size = 2);
        REFUSED("c", -E2BIG, "256", .flags = SHMC_BUILD, .group = "g", .group_size = 257);
        REFUSED("c", -EINVAL, "group", .flags = SHMC_BUILD, .group = "\n", .group_size = 2);
        REFUSED("c", -E2BIG, "group", .flags = SHMC_BUILD, .group = memset(long_name, 'g', 256),
                .group_size = 2);
        REFUSED("c", -EINVAL, "version", .flags = SHMC_REPLACE, .version = 1);
        ASSERT_EQ(count_versions(c, NULL, PROTO_VERSION_DRAFT), 2);
        close_all(c, drafts, 2);
}

static void commit_alone(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        commit_and_close(MEMBER(c, "b", 1, 2));
        shmc_disconnect(c);
}

TEST(another_users_group_is_another_group) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *draft = MEMBER(c, "a", 2, 1, .wait_usec = SHORT_SET_WAIT_USEC);

        child_join(child_start_as((struct identity){ .uid = 61001 }, commit_alone, NULL));
        ASSERT_FAILS(shmc_set_commit(draft), -ETIMEDOUT, "only 1 of the 2");
        close_all(c, &draft, 1);
}

static void join_and_linger(struct child *parent, void *is_to_commit) {
        shmc *c = CONNECT();
        shmc_set *draft = MEMBER(c, "b", 3, 2, FOREVER);

        if (is_to_commit)
                commit_start_waiting(draft, c);
        meet(parent);
        linger();
}

/* It dies while it builds, while it commits, and while the front end is down. */
TEST(death_cancels_the_others_who_keep_usable_drafts, .n_loops = 3, .tags = "threads") {
        struct daemon *d = DAEMON_START(.split = true);
        struct child *child = child_start(join_and_linger, _i > 0 ? d : NULL);
        shmc *c = daemon_connect(d);
        shmc_set *drafts[] = { MEMBER(c, "a", 3, 1, FOREVER), NULL, MEMBER(c, "c", 3, 3, FOREVER) };
        struct commit *waiting = commit_start_waiting(drafts[0], c);

        meet(child);
        if (_i == 2)
                daemon_end_front(d, SIGKILL);
        child_kill(child);
        daemon_start(d);
        assert_cancelled(waiting, "closed its draft or ended");
        daemon_restart(d, SIGKILL);
        ASSERT_FAILS(shmc_set_commit(drafts[2]), -ECANCELED, "closed its draft or ended");
        ASSERT_EQ(count_versions(c, NULL, PROTO_VERSION_NEWEST), 0);

        fill(buffer_of(drafts[0], "weight"), 7);
        fill(buffer_of(drafts[0], "bias"), 1007);
        drafts[1] = MEMBER(c, "b", 3, 2);
        commit_together(drafts, 3);
        assert_newest(c, NULL, "a", 7);
        assert_newest(c, NULL, "c", 3);
        close_all(c, drafts, 3);
}

TEST(time_out_cancels_those_who_wait, .tags = "threads") {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *drafts[] = { MEMBER(c, "a", 3, 1, FOREVER), MEMBER(c, "b", 3, 2, FOREVER),
                               MEMBER(c, "c", 3, 3, .wait_usec = SHORT_SET_WAIT_USEC) };
        struct commit *waiting[2] = { commit_start_waiting(drafts[0], c) };

        ASSERT_FAILS(shmc_set_commit(drafts[2]), -ETIMEDOUT, "only 2 of the 3");
        assert_cancelled(waiting[0], "ran out of time");
        ASSERT_EQ(count_versions(c, NULL, PROTO_VERSION_NEWEST), 0);
        add_filled(drafts[2], "later", 100, 8, NULL);

        for (size_t i = 0; i < 2; i++)
                waiting[i] = commit_start_waiting(drafts[i], c);
        ASSERT_OK(shmc_set_commit(drafts[2]));
        for (size_t i = 0; i < 2; i++)
                ASSERT_EQ(commit_join(waiting[i]), 0);
        close_all(c, drafts, 3);
}

TEST(ranks_that_start_over_do_not_cancel_each_other, .tags = "threads") {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *drafts[] = { MEMBER(c, "a", 2, 1), MEMBER(c, "b", 2, 2) };

        shmc_set_close(drafts[0]);
        drafts[0] = MEMBER(c, "a", 2, 3);
        ASSERT_FAILS(shmc_set_commit(drafts[1]), -ECANCELED, "closed its draft");
        shmc_set_close(drafts[1]);
        drafts[1] = MEMBER(c, "b", 2, 4);
        commit_together(drafts, 2);
        close_all(c, drafts, 2);
}

TEST(failed_seal_publishes_nothing, .tags = "threads") {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *drafts[] = { MEMBER(c, "a", 2, 1, FOREVER), MEMBER(c, "b", 2, 2, FOREVER) };
        struct commit *waiting = commit_start_waiting(drafts[0], c);
        void *alias =
                mremap(shmc_set_find(drafts[1], "bias")->address, 0, page_size(), MREMAP_MAYMOVE);

        ASSERT(alias != MAP_FAILED, "mremap() cannot duplicate a mapping");
        ASSERT_FAILS(shmc_set_commit(drafts[1]), -EBUSY, "mapped writable");
        assert_cancelled(waiting, "could not be committed");
        ASSERT_EQ(count_versions(c, NULL, PROTO_VERSION_NEWEST), 0);

        ASSERT_SYS(munmap(alias, page_size()));
        commit_together(drafts, 2);
        assert_newest(c, NULL, "a", 1);
        assert_newest(c, NULL, "b", 2);
        close_all(c, drafts, 2);
}

TEST(ranks_hold_a_version_and_then_resume_to_it, .tags = "threads") {
        shmc *c = daemon_connect(DAEMON_START());
        uint64_t first = PUBLISH(c, "net", 1), second;
        shmc_set *s = OPEN_VERSION(c, "net", .version = first), *held;

        second = PUBLISH(c, "net", 2);
        held = OPEN_VERSION(c, "net", .version = second, .flags = SHMC_NO_MAP);
        PUBLISH(c, "net", 3);
        ASSERT_OPEN_FAILS(c, "net", -ENOENT, .version = second, .newer_than = second, FOREVER);
        ASSERT_OPEN_FAILS(c, "net", -EMEDIUMTYPE, .version = second, .fingerprint = "f", FOREVER);
        ASSERT_OPEN_FAILS(c, "other", -ENOENT, .version = second, FOREVER);

        ASSERT_OK(shmc_set_unlink(c, NULL, "net"));
        ASSERT_OK(shmc_set_resume(s, SHMC_OPTIONS(set, .version = second)));
        shmc_set_close(held);
        ASSERT_FAILS(shmc_set_resume(s, SHMC_OPTIONS(set, .version = first, FOREVER)), -ENOENT,
                     "only while somebody has it open");
        ASSERT_EQ(shmc_set_version(s), second);
        assert_sample(s, 2);
        close_all(c, &s, 1);
}
