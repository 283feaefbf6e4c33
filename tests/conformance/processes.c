/* SPDX-License-Identifier: MIT */
#include "tests/conformance/target.h"

#define N_RACERS 4

static void overwrite(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        for (const char *token; *(token = hear(parent));) {
                shmc_buffer *b = IMPORT(c, token);

                ASSERT_FILLED(b, 1);
                fill(b, 2);
                tell_number(parent, shmc_buffer_id(b));
                meet(parent);
                ASSERT_FILLED(b, 3);
                shmc_release(b);
        }
        shmc_disconnect(c);
}

/* Writes made after the import show on both sides, so neither has a copy. */
CONFORMANCE(two_processes_share_the_same_memory) {
        static const uint64_t kinds[] = { 0, SHMC_DEDICATED };
        struct child *child = child_start(overwrite, NULL);

        for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
                shmc_buffer *first = ALLOC(t->c, 1, .heap = t->heap);
                shmc_buffer *b = ALLOC(t->c, 70001, .heap = t->heap, .flags = kinds[kind]);

                fill(b, 1);
                tell(child, EXPORT(b));
                ASSERT_EQ(hear_number(child), shmc_buffer_id(b));
                ASSERT_FILLED(b, 2);
                fill(b, 3);
                shmc_release_many(2, (shmc_buffer *[]){ first, b });
                ASSERT_OK(shmc_sync(t->c));
                meet(child);
        }
        tell(child, "");
        child_join(child);
}

static void produce_and_linger(struct child *parent, void *argument) {
        const struct target *t = argument;
        static const uint64_t flags[] = { 0, SHMC_HOLD, 0 };
        shmc *c = CONNECT();

        for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
                shmc_buffer *b = ALLOC(c, 3000, .heap = t->heap, .flags = SHMC_DEDICATED);

                fill(b, i + 1);
                tell(parent, EXPORT(b, .flags = flags[i]));
        }
        linger();
}

CONFORMANCE(killed_holder_loses_only_its_own_references) {
        struct child *child = child_start(produce_and_linger, t);
        shmc_buffer *b = IMPORT(t->c, hear(child));
        const char *holding = hear(child), *plain = hear(child);

        ASSERT_EQ(count_buffers(t), 3);
        child_kill(child);
        WAIT_UNTIL(heap_info(t->c, t->heap).reserved == 2 * t->granularity);
        ASSERT_EQ(count_buffers(t), 2);
        ASSERT_IMPORT_FAILS(t->c, plain, -ESTALE, "");
        ASSERT_FILLED(b, 1);
        shmc_release(b);

        b = IMPORT(t->c, holding);
        ASSERT_OK(shmc_revoke(t->c, holding));
        ASSERT_FILLED(b, 2);
        shmc_release(b);
}

static void race(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        shmc_buffer *b = NULL;
        int r = shmc_import(c, hear(parent), NULL, &b);

        if (r != -ESTALE) {
                ASSERT_OK(r);
                ASSERT_FILLED(b, 1);
        }
        tell_number(parent, r >= 0);
        meet(parent);
}

CONFORMANCE(one_time_token_has_one_winner) {
        struct child *racers[N_RACERS];
        uint64_t n_winners = 0;
        const char *token;
        shmc_buffer *b;

        for (size_t i = 0; i < N_RACERS; i++)
                racers[i] = child_start(race, NULL);
        b = ALLOC(t->c, 100, .heap = t->heap);
        fill(b, 1);
        token = EXPORT(b, .flags = SHMC_ONCE);
        shmc_release(b);

        for (size_t i = 0; i < N_RACERS; i++)
                tell(racers[i], token);
        for (size_t i = 0; i < N_RACERS; i++)
                n_winners += hear_number(racers[i]);
        ASSERT_EQ(n_winners, 1);
        ASSERT_EQ(count_buffers(t), 1);
        for (size_t i = 0; i < N_RACERS; i++) {
                meet(racers[i]);
                child_join(racers[i]);
        }
}
