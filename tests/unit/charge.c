/* SPDX-License-Identifier: MIT */

/* That charges add up and come back, whatever their order. */

#include "daemon/model/charge.h"
#include "tests/support/asserts.h"

TEST(charges_follow_their_owners) {
        struct model model = {};
        struct user users[2] = { { .model = &model }, { .model = &model } };
        struct charge charges[16] = {};
        uint64_t seed = 1;

        for (int step = 0; step < 2000; step++) {
                struct charge *charge = &charges[random_below(&seed, ARRAY_SIZE(charges))];
                struct user *user = &users[random_below(&seed, ARRAY_SIZE(users))];
                unsigned resource = (unsigned)random_below(&seed, N_RESOURCES);
                uint64_t used[N_RESOURCES] = {}, size;

                charge_take(charge, user, resource, random_below(&seed, 5));
                for (size_t i = 0; i < ARRAY_SIZE(charges); i++)
                        if (charges[i].user == user)
                                used[charges[i].resource] += charges[i].amount;
                ck_assert_mem_eq(used, user->used, sizeof(used));

                /* A session and its connection count once. */
                size = max_u64(used[LIMIT_CONNECTIONS], used[RESOURCE_SESSIONS]) * COST_CLIENT;
                for (size_t i = 0; i < N_RESOURCES; i++)
                        size += used[i] * resource_costs[i];
                ck_assert_uint_eq(user->bookkeeping, size);
                ck_assert_uint_eq(model.bookkeeping.size,
                                  users[0].bookkeeping + users[1].bookkeeping);
        }

        /* Dropping one again refunds nothing. */
        for (size_t i = 0; i < 2 * ARRAY_SIZE(charges); i++)
                charge_drop(&charges[i / 2]);
        ck_assert_uint_eq(model.bookkeeping.size, 0);
}
