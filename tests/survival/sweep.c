/* SPDX-License-Identifier: MIT */
#include <poll.h>

#include "tests/survival/sweep.h"

#define THE_END UINT64_MAX
#define BALLAST_HEAP "ballast"
#define N_BALLAST (2 * SHMC_BATCH_MAX)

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

/* Packed, dedicated and guarded buffers, kept by references and by each kind of token. */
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

/* Enough to make compaction take several turns. */
static void add_ballast(shmc *c, shmc_buffer *ballast[N_BALLAST]) {
        static const uint64_t sizes[SHMC_BATCH_MAX];

        CREATE_HEAP(c, BALLAST_HEAP);
        for (size_t i = 0; i < N_BALLAST; i += SHMC_BATCH_MAX)
                ASSERT_OK(shmc_alloc_many(
                        c, SHMC_BATCH_MAX, sizes,
                        SHMC_OPTIONS(alloc, .heap = BALLAST_HEAP, .flags = SHMC_NO_MAP),
                        ballast + i));
}

static void remove_ballast(shmc *c, shmc_buffer *ballast[N_BALLAST]) {
        ASSERT_EQ(heap_info(c, BALLAST_HEAP).n_buffers, N_BALLAST);
        shmc_release_many(N_BALLAST, ballast);
        ASSERT_OK(shmc_heap_remove(c, BALLAST_HEAP));
}

static void sweep_scenario(struct run *run, const struct scenario *scenario) {
        bool compacts = scenario->moment == FROM_COMPACTION;
        shmc_buffer *ballast[N_BALLAST] = {};
        struct ledger *l = run->ledger;
        shmc *c = l->sides[0];

        run->moment = scenario->moment;
        CREATE_HEAP(c, SWEEP_HEAP, .max_size = 256 * MIB);
        if (compacts)
                add_ballast(c, ballast);
        add_bystanders(l);

        run->step = 0;
        do {
                note("%s, step %" PRIu64, scenario->name, run->step);
                scenario->play(run);
                ledger_verify(l);
                verify_totals(c, SWEEP_HEAP);
                run->step += compacts ? run->hazard->compaction_stride : 1;
        } while (run->was_hit);

        note("%s, clearing up", scenario->name);
        if (compacts)
                remove_ballast(c, ballast);
        use_tokens(l);
        ledger_clear(l);
        ASSERT_OK(shmc_heap_remove(c, SWEEP_HEAP));
        assert_nothing_is_left(run->daemon, c, N_SIDES);
        if (run->hazard->check_empty)
                run->hazard->check_empty();
}

static void run_client(struct child *parent, void *argument) {
        const char *only = getenv("SHMD_TEST_SCENARIO");
        struct run *run = argument;

        run->parent = parent;
        run->ledger = ledger_new(SWEEP_HEAP, "swept", test_seed(1));
        for (const struct scenario *scenario = scenarios; scenario->name; scenario++)
                if (!only || strcmp(only, scenario->name) == 0)
                        sweep_scenario(run, scenario);
        ledger_disconnect(run->ledger);
        tell_number(parent, THE_END);
}

void sweep_go(struct child *client) {
        tell(client, "go");
}

bool sweep_call_is_over(struct child *client) {
        return poll(&(struct pollfd){ .fd = client->fd, .events = POLLIN }, 1, 0) == 1;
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
