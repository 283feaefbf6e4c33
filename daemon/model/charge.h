/* SPDX-License-Identifier: MIT */

/*
 * Charges. Whatever takes some of a user's resources embeds a charge, and drops it when it is
 * freed. Taking one never fails, because restored objects and forked children cannot be refused:
 * whoever can refuse asks user_check() first.
 *
 * Every resource also counts as bookkeeping, the daemon's own memory, at the most that one unit
 * takes: in the front end, in the keeper, in the kernel, and in the saved state with its outdated
 * part and its successor. A restart replays what once fitted, so it takes no more.
 */

#pragma once

#include "daemon/model/user.h"

/* In bytes of bookkeeping. */
#define COST_CLIENT (128 * KIB) /* a session and its connection, with what their sockets hold */
#define COST_RECEIPT 384
#define COST_ATTACHMENT 192
#define COST_PLACED_BUFFER 192 /* that an allocation has not handed out yet */
#define COST_LABEL_BYTE 5

static const uint64_t resource_costs[N_RESOURCES] = {
        [LIMIT_BUFFERS] = 512,      [LIMIT_SEGMENTS] = 8 * KIB,  [LIMIT_TOKENS] = 768,
        [LIMIT_SETS] = 10 * KIB,    [LIMIT_SET_TABLES] = 1,      [LIMIT_REQUESTS] = 4 * KIB,
        [LIMIT_RESULTS] = 256,      [LIMIT_CHILDREN] = 2 * KIB,  [LIMIT_QUEUED_REPLIES] = 2,
        [LIMIT_WATCHES] = 10 * KIB, [LIMIT_CHANNELS] = 24 * KIB, [RESOURCE_SERVICE_BYTES] = 1,
        [RESOURCE_OTHER_BYTES] = 1,
};

/* All zero is an empty one. */
struct charge {
        struct user *user;
        unsigned resource;
        uint64_t amount;
};

/* These two are for objects that come in millions, which work their charge out again instead of
 * storing it. */
static inline void charge_book(struct charge charge) {
        struct user *user = charge.user;
        uint64_t n_clients = user_n_clients(user);
        uint64_t size = charge.amount * resource_costs[charge.resource];

        user->used[charge.resource] += charge.amount;
        size += (user_n_clients(user) - n_clients) * COST_CLIENT;
        user->bookkeeping += size;
        user->model->bookkeeping.size += size;
}

static inline void charge_refund(struct charge charge) {
        charge_book((struct charge){ charge.user, charge.resource, -charge.amount });
}

/* Refunds it, and leaves it empty. */
static inline void charge_drop(struct charge *charge) {
        if (charge->amount > 0)
                charge_refund(*charge);
        *charge = (struct charge){};
}

/* In place of what @charge was before. */
static inline void charge_take(struct charge *charge, struct user *user, unsigned resource,
                               uint64_t amount) {
        charge_drop(charge);
        *charge = (struct charge){ user, resource, amount };
        if (amount > 0)
                charge_book(*charge);
}

/* -EDQUOT, naming the limit or the ceiling of the bookkeeping, unless @user may have @n more. */
int user_check(struct model *model, struct user *user, enum limit limit, uint64_t n,
               struct error *error);
int user_fail_limit(const struct model *model, const struct user *user, enum limit limit,
                    struct error *error);
/* Likewise for @size more bytes of bookkeeping that its clients need just to be served. */
int bookkeeping_check_service(struct model *model, struct user *user, uint64_t size,
                              struct error *error);
