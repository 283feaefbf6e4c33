/* SPDX-License-Identifier: MIT */

/* The requests about sets. See sweep.h. */

#include "tests/survival/sweep.h"

static void publish(struct ledger *l) {
        ledger_build(l);
        ASSERT_OK(ledger_commit(l, l->set.openings));
}

static void begin_draft(struct run *run) {
        RISK(run, ledger_begin_draft(run->ledger));
        ledger_close(&run->ledger->set.draft);
}

static void alloc_in_draft(struct run *run) {
        ASSERT_OK(ledger_begin_draft(run->ledger));
        RISK(run, ledger_add_part(run->ledger));
        ledger_close(&run->ledger->set.draft);
}

static void discard_draft(struct run *run) {
        ledger_build(run->ledger);
        RISK(run, ledger_close(&run->ledger->set.draft));
}

/* From the second step on, this replaces a version. */
static void commit(struct run *run) {
        struct ledger *l = run->ledger;

        ledger_build(l);
        RISK(run, ledger_commit(l, l->set.openings));
        ASSERT_OK(ledger_open(l, 1, l->set.openings + 1));
        ledger_verify(l);
        ledger_close(l->set.openings);
        ledger_close(l->set.openings + 1);
}

static void open_version(struct run *run) {
        struct ledger *l = run->ledger;

        if (run->step == 0)
                publish(l);
        RISK(run, ledger_open(l, 1, l->set.openings + 1));
        ledger_close(l->set.openings + 1);
}

/* It is the last to have that version open. */
static void close_version(struct run *run) {
        publish(run->ledger);
        ASSERT_OK(ledger_unlink(run->ledger));
        RISK(run, ledger_close(run->ledger->set.openings));
}

/* If it took effect twice, the other opening would go too. */
static void suspend(struct run *run) {
        struct ledger *l = run->ledger;

        if (run->step == 0)
                publish(l);
        ASSERT_OK(ledger_open(l, 0, l->set.openings + 1));
        RISK(run, ledger_suspend(l->set.openings + 1));
        ledger_close(l->set.openings + 1);
}

/* Onto a newer version, which ends the one that it had. */
static void resume(struct run *run) {
        struct ledger *l = run->ledger;

        publish(l);
        ledger_close(l->set.openings);
        if (run->step == 0)
                ASSERT_OK(ledger_open(l, 1, l->set.openings + 1));
        publish(l);
        ledger_close(l->set.openings);
        RISK(run, ledger_resume(l, l->set.openings + 1));
}

static void unlink_set(struct run *run) {
        publish(run->ledger);
        ledger_close(run->ledger->set.openings);
        RISK(run, ledger_unlink(run->ledger));
}

/* A second writer would be refused, so a repeat must not count as one. */
static void open_writable(struct run *run) {
        const struct shmc_set_options *options =
                SHMC_OPTIONS(set, .heap = SWEEP_HEAP, .flags = SHMC_WRITABLE);
        shmc **sides = run->ledger->sides;
        shmc_set *s = NULL;

        commit_and_close(build_sample(OPEN_DRAFT(sides[0], "cache", .heap = SWEEP_HEAP,
                                                 .flags = SHMC_BUILD | SHMC_WRITABLE),
                                      1));
        ASSERT_OK(shmc_sync(sides[0]));
        RISK(run, expect(shmc_set_open(sides[1], "cache", options, &s), 0));
        assert_sample(s, 1);
        ASSERT_OPEN_FAILS(sides[0], "cache", -EBUSY, .heap = SWEEP_HEAP, .flags = SHMC_WRITABLE);
        shmc_set_close(s);
        ASSERT_OK(shmc_set_unlink(sides[1], SWEEP_HEAP, "cache"));
}

static bool is_on_card(const struct run *run) {
        return run->daemon->options.model;
}

static int park_model(const struct run *run) {
        return inspect_park(run->ledger->sides[0], SWEEP_HEAP, "model", &(uint64_t){ 0 });
}

static void park(struct run *run) {
        shmc *c = run->ledger->sides[0];
        uint64_t version;

        run->was_hit = false;
        if (!is_on_card(run))
                return;
        version = BUILD(c, "model", run->step + 1, .heap = SWEEP_HEAP);
        ASSERT_OK(shmc_sync(c));
        RISK(run, park_model(run));
        ASSERT_EQ(heap_info(c, "@host").n_buffers, SAMPLE_BUFFERS);
        ASSERT_EQ(assert_newest(c, SWEEP_HEAP, "model", run->step + 1), version);
        ASSERT_OK(shmc_set_unlink(c, SWEEP_HEAP, "model"));
}

static void bring_back(struct run *run) {
        shmc *c = run->ledger->sides[0];
        shmc_set *s = NULL;
        uint64_t version;

        run->was_hit = false;
        if (!is_on_card(run))
                return;
        version = BUILD(c, "model", run->step + 1, .heap = SWEEP_HEAP);
        ASSERT_OK(park_model(run));
        RISK(run, shmc_set_open(c, "model", SHMC_OPTIONS(set, .heap = SWEEP_HEAP), &s));
        ASSERT_EQ(shmc_set_version(s), version);
        assert_sample(s, run->step + 1);
        ASSERT_EQ(heap_info(c, "@host").reserved, 0);
        shmc_set_close(s);
        ASSERT_OK(shmc_set_unlink(c, SWEEP_HEAP, "model"));
}

const struct scenario set_scenarios[] = {
        SCENARIO(begin_draft),
        SCENARIO(alloc_in_draft),
        SCENARIO(discard_draft),
        SCENARIO(commit),
        SCENARIO(open_version),
        SCENARIO(open_writable),
        SCENARIO(close_version),
        SCENARIO(suspend),
        SCENARIO(resume),
        SCENARIO(unlink_set),
        SCENARIO(park),
        SCENARIO(bring_back),
        {},
};
