/* SPDX-License-Identifier: MIT */

/* Groups, and watches on sets. See sweep.h. */

#include <poll.h>
#include <sys/mman.h>

#include "tests/support/groups.h"
#include "tests/survival/sweep.h"

static const char *const names[N_SIDES] = { "rank0", "rank1" };

static shmc_set *open_member(struct run *run, size_t side) {
        shmc_set *draft = OPEN_DRAFT(run->ledger->sides[side], names[side], .heap = SWEEP_HEAP,
                                     .flags = SHMC_REPLACE, .group = "step", .group_size = 2,
                                     .wait_usec = SHMC_FOREVER);

        add_filled(draft, "weight", 100, side, NULL);
        return draft;
}

static void assert_none_appeared(struct run *run) {
        for (size_t i = 0; i < N_SIDES; i++)
                ASSERT_OPEN_FAILS(run->ledger->sides[i], names[i], -ENOENT, .heap = SWEEP_HEAP);
}

static void check_and_remove(struct run *run, shmc_set *drafts[]) {
        uint64_t number = shmc_set_version(drafts[0]);

        for (size_t i = 0; i < N_SIDES; i++) {
                shmc *c = run->ledger->sides[i];
                shmc_set *s = OPEN_VERSION(c, names[i], .heap = SWEEP_HEAP);

                ASSERT_EQ(shmc_set_version(drafts[i]), number);
                ASSERT_EQ(shmc_set_version(s), number);
                ASSERT_FILLED(buffer_of(s, "weight"), i);
                shmc_set_close(s);
                shmc_set_close(drafts[i]);
                ASSERT_OK(shmc_set_unlink(c, SWEEP_HEAP, names[i]));
        }
}

/* For lack of memory a member may fail before the daemon counts it, and the other then waits on. */
static void commit_both(struct run *run, shmc_set *drafts[], struct commit *first) {
        int r;

        risk_begin(run);
        r = shmc_set_commit(drafts[1]);
        risk_over(run);
        ASSERT(r == 0 || (run->hazard->may_refuse && run->was_hit), "the commit gave %s: %s",
               errno_name(r), shmc_last_error());
        if (r == 0) {
                ASSERT_EQ(commit_join(first), 0);
                check_and_remove(run, drafts);
                return;
        }
        assert_none_appeared(run);
        shmc_set_close(drafts[1]);
        ck_assert_int_lt(commit_join(first), 0);
        shmc_set_close(drafts[0]);
}

static void commit_group(struct run *run) {
        shmc_set *drafts[] = { open_member(run, 0), open_member(run, 1) };

        commit_both(run, drafts, commit_start_waiting(drafts[0], run->ledger->sides[0]));
}

/* A repeat of the cancelled commit must not be taken for a new one, which would wait for ever. */
static void cancel_group(struct run *run) {
        shmc_set *drafts[] = { open_member(run, 0), open_member(run, 1) };
        struct commit *first = commit_start_waiting(drafts[0], run->ledger->sides[0]);

        risk_begin(run);
        shmc_set_close(drafts[1]);
        ASSERT_EQ(commit_join(first), -ECANCELED);
        risk_over(run);
        assert_none_appeared(run);

        if (!run->hazard->may_refuse || !strstr(first->sentence, "may stay read-only"))
                fill(buffer_of(drafts[0], "weight"), 0);
        drafts[1] = open_member(run, 1);
        commit_together(drafts, 2);
        check_and_remove(run, drafts);
}

static void fail_seal_in_group(struct run *run) {
        shmc_set *drafts[] = { open_member(run, 0), open_member(run, 1) };
        struct commit *first = commit_start_waiting(drafts[0], run->ledger->sides[0]);
        void *alias;

        /* A card has no seals, and a lack of memory would hide the refusal. */
        if (run->daemon->options.model || run->hazard->may_refuse) {
                commit_both(run, drafts, first);
                return;
        }
        alias = mremap(shmc_set_find(drafts[1], "weight")->address, 0, page_size(), MREMAP_MAYMOVE);
        risk_begin(run);
        ASSERT_FAILS(shmc_set_commit(drafts[1]), -EBUSY, "");
        ASSERT_EQ(commit_join(first), -ECANCELED);
        risk_over(run);
        assert_none_appeared(run);

        ASSERT_SYS(munmap(alias, page_size()));
        commit_together(drafts, 2);
        check_and_remove(run, drafts);
}

static size_t n_timers; /* that the keeper's own event loop has */

static shmc_set *open_watched(struct run *run) {
        n_timers = find_kept(run->daemon, "timerfd", NULL);
        PUBLISH(run->ledger->sides[0], "watched", 1, .heap = SWEEP_HEAP);
        return OPEN_VERSION(run->ledger->sides[1], "watched", .heap = SWEEP_HEAP);
}

static void end_watch(struct run *run, shmc_set *s) {
        shmc_set_close(s);
        ASSERT_OK(shmc_set_unlink(run->ledger->sides[1], SWEEP_HEAP, "watched"));
        WAIT_UNTIL(find_kept(run->daemon, "timerfd", NULL) == n_timers);
}

static void start_watch(struct run *run) {
        shmc_set *s = open_watched(run);
        int fd;

        risk_begin(run);
        fd = shmc_set_get_fd(s);
        risk_over(run);
        ASSERT(fd >= 0 || (fd == -ENOMEM && run->hazard->may_refuse), "%s", shmc_last_error());
        fd = ASSERT_OK(shmc_set_get_fd(s));
        ck_assert(!fd_is_readable(fd));
        PUBLISH(run->ledger->sides[0], "watched", 2, .heap = SWEEP_HEAP);
        wait_for_fd(fd, POLLIN);
        end_watch(run, s);
}

/* The watcher makes no call until it has been told. */
static void tell_watcher(struct run *run) {
        shmc_set *s = open_watched(run);
        shmc_set *draft = OPEN_DRAFT(run->ledger->sides[0], "watched", .heap = SWEEP_HEAP,
                                     .flags = SHMC_REPLACE);
        int r, fd = ASSERT_OK(shmc_set_get_fd(s));

        risk_begin(run);
        r = shmc_set_commit(draft);
        risk_over(run);
        if (r == -ENOMEM && run->hazard->may_refuse)
                r = shmc_set_commit(draft);
        ASSERT_OK(r);
        wait_for_fd(fd, POLLIN);
        shmc_set_close(draft);
        end_watch(run, s);
}

static void resume_watched(struct run *run) {
        shmc_set *s = open_watched(run);
        int r, fd = ASSERT_OK(shmc_set_get_fd(s));

        PUBLISH(run->ledger->sides[0], "watched", 2, .heap = SWEEP_HEAP);
        wait_for_fd(fd, POLLIN);
        risk_begin(run);
        r = shmc_set_resume(s, NULL);
        risk_over(run);
        if (run->hazard->may_refuse)
                r = shmc_set_resume(s, NULL);
        ASSERT_OK(r);
        ck_assert(!fd_is_readable(fd));
        end_watch(run, s);
}

const struct scenario group_scenarios[] = {
        SCENARIO(commit_group),
        SCENARIO(cancel_group),
        SCENARIO(fail_seal_in_group),
        SCENARIO(start_watch),
        SCENARIO(tell_watcher),
        SCENARIO(resume_watched),
        {},
};
