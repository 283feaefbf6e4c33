/* SPDX-License-Identifier: MIT */
#include "tests/survival/sweep.h"

#define THE_END UINT64_MAX

void risk_begin(struct run *run) {
        if (run->is_retry)
                return;
        tell_number(run->parent, run->step);
        tell_number(run->parent, run->moment);
        hear(run->parent);
}

void risk_over(struct run *run) {
        tell(run->parent, "the call is over");
        run->was_hit = hear_number(run->parent);
}

bool risk_end(struct run *run, int result) {
        if (!run->is_retry)
                risk_over(run);
        ASSERT(result == 0 || (run->hazard->may_refuse && run->was_hit && !run->is_retry),
               "the call gave %s: %s", errno_name(result), shmc_last_error());
        ledger_verify(run->ledger);
        run->is_retry = result < 0;
        return run->is_retry;
}

/* Packed, dedicated and guarded buffers, kept by references and by each kind of token, and a set.
 */
static void add_bystanders(struct ledger *l) {
        struct reference *r = &l->references[N_REFERENCES - 5];
        struct token *t = &l->tokens[N_TOKENS - 3];

        ASSERT_OK(ledger_alloc(l, 0, r, 2, 1000, 0));
        ASSERT_OK(ledger_alloc(l, 0, r + 2, 1, 1000, SHMC_DEDICATED));
        ASSERT_OK(ledger_alloc(l, 1, r + 3, 1, 1000, SHMC_GUARD));
        ASSERT_OK(ledger_export(l, r, t, 1, SHMC_READ_ONLY));
        ASSERT_OK(ledger_export(l, r + 1, t + 1, 1, SHMC_ONCE));
        ASSERT_OK(ledger_export(l, r + 2, t + 2, 1, SHMC_HOLD));
        ASSERT_OK(ledger_import(l, 1, t, r + 4, 1, 0));
        ledger_release(r + 1, 2);
        ledger_build(l);
        ASSERT_OK(ledger_commit(l, &l->set.openings[N_OPENINGS - 1]));
}

/* Every token that is left must still lead to its contents, or else be refused. */
static void use_tokens(struct ledger *l) {
        for (struct token *t = l->tokens; t < l->tokens + N_TOKENS; t++) {
                struct reference reference = {};

                if (*t->text)
                        ASSERT_OK(ledger_import(l, 0, t, &reference, 1, 0));
                ledger_release(&reference, 1);
                ledger_verify(l);
        }
}

static void play_every_step(struct run *run, const struct scenario *scenario) {
        bool compacts = scenario->moment == FROM_COMPACTION;
        struct ledger *l = run->ledger;
        shmc *c = l->sides[0];

        run->moment = scenario->moment;
        CREATE_HEAP(c, SWEEP_HEAP, .max_size = 256 * MIB);
        if (compacts)
                run->ballast = ballast_new(c);
        add_bystanders(l);

        run->step = 0;
        do {
                note("%s, step %" PRIu64, scenario->name, run->step);
                scenario->play(run);
                ledger_verify(l);
                verify_totals(c, SWEEP_HEAP);
                run->step += is_thorough() ? 1 : run->hazard->strides[scenario->moment] ?: 1;
        } while (run->was_hit);

        note("%s, clearing up", scenario->name);
        if (compacts)
                ballast_free(run->ballast);
        use_tokens(l);
        ledger_clear(l);
        ASSERT_OK(shmc_heap_remove(c, SWEEP_HEAP));
        assert_nothing_is_left(run->daemon, c, N_SIDES);
}

static int64_t count_blocks(const struct run *run) {
        struct daemon now = *run->daemon;

        if (!run->hazard->count_blocks)
                return 0;
        now.pid = (pid_t)daemon_status(run->ledger->sides[0]).pid;
        WAIT_UNTIL(daemon_is_idle(&now));
        return run->hazard->count_blocks();
}

/* Some blocks are allocated on first use and kept. A leak grows every time. */
static void sweep_scenario(struct run *run, const struct scenario *scenario) {
        int64_t before, after = count_blocks(run);

        for (int i = 0; i < 3; i++) {
                before = after;
                play_every_step(run, scenario);
                after = count_blocks(run);
                if (after <= before)
                        return;
        }
        ck_abort_msg("%s has leaked %" PRId64 " blocks of memory", scenario->name, after - before);
}

static void sweep_all(struct run *run, const struct scenario *scenarios) {
        const char *only = getenv("SHMD_TEST_SCENARIO");

        for (const struct scenario *scenario = scenarios; scenario->name; scenario++)
                if (!only || strcmp(only, scenario->name) == 0)
                        sweep_scenario(run, scenario);
}

static void run_client(struct child *parent, void *argument) {
        struct run *run = argument;

        run->parent = parent;
        run->ledger = ledger_new(SWEEP_HEAP, "swept", test_seed(1));
        sweep_all(run, buffer_scenarios);
        sweep_all(run, set_scenarios);
        sweep_all(run, group_scenarios);
        sweep_all(run, channel_scenarios);
        sweep_all(run, tenant_scenarios);
        ledger_disconnect(run->ledger);
        tell_number(parent, THE_END);
}

void sweep_go(struct child *client) {
        tell(client, "go");
}

uint64_t sweep(struct daemon *d, const struct hazard *hazard) {
        struct child *client = child_start(run_client, &(struct run){ d, .hazard = hazard });
        uint64_t n_hits = 0;

        for (uint64_t step; (step = hear_number(client)) != THE_END;) {
                bool hit = hazard->strike(d, client, (enum moment)hear_number(client), step);

                hear(client);
                tell_number(client, hit);
                n_hits += hit;
        }
        child_join(client);
        return n_hits;
}
