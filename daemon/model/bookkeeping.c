/* SPDX-License-Identifier: MIT */

/* The daemon's own memory, by the user who causes it. */

#include <inttypes.h>

#include "base/text.h"
#include "daemon/model/user.h"

/* Even when all is taken, those who could give things up can connect a few times. */
#define SERVICE_MIN MIB
#define SERVICE_INCLUDED (16 * KIB) /* COST_CLIENT is generous enough for this much beside it */

/* The bytes of each. */
static const uint64_t costs[N_LIMITS] = {
        [LIMIT_BUFFERS] = 512,   [LIMIT_SEGMENTS] = 8 * KIB, [LIMIT_TOKENS] = 768,
        [LIMIT_SETS] = 10 * KIB, [LIMIT_SET_TABLES] = 1,     [LIMIT_REQUESTS] = 4 * KIB,
        [LIMIT_RESULTS] = 256,   [LIMIT_CHILDREN] = 2 * KIB,
};

static uint64_t service_of(const struct user *user) {
        return max_u64(user->used[LIMIT_CONNECTIONS], user->n_sessions) * COST_CLIENT +
               2 * user->used[LIMIT_QUEUED_REPLIES] + user->n_service_bytes;
}

static uint64_t total_of(const struct user *user) {
        uint64_t size = service_of(user) + user->n_other_bytes;

        for (size_t i = 0; i < N_LIMITS; i++)
                size += user->used[i] * costs[i];
        return size;
}

static void count_as(struct model *model, struct user *user, uint64_t size) {
        model->bookkeeping.size += size - user->n_counted_bytes;
        user->n_counted_bytes = size;
}

static void count_all(struct model *model) {
        TREE_FOREACH (struct user, user, &model->users)
                count_as(model, user, total_of(user));
}

void bookkeeping_configure(struct model *model, uint64_t max_size) {
        model->bookkeeping.max_size = max_size;
        count_all(model);
}

static uint64_t left_after(const struct model *model, uint64_t more) {
        return model->bookkeeping.max_size -
               min_u64(model->bookkeeping.max_size, model->bookkeeping.size + more);
}

/* Nobody may have more than stays free, so each leaves room for the next. */
static int check(struct model *model, struct user *user, bool is_service, uint64_t more,
                 struct error *error) {
        uint64_t total = total_of(user), wanted = (is_service ? service_of(user) : total) + more;
        bool could_help = user->node.key == 0 || total > service_of(user);

        count_as(model, user, total);
        if (wanted > left_after(model, more) &&
            !(is_service && could_help && wanted <= SERVICE_MIN)) {
                /* The others are counted as of their last request, and may have less by now. */
                count_all(model);
                if (wanted > left_after(model, more))
                        return fail(
                                error, -EDQUOT,
                                "user %s takes %s of shmd's own memory, and may take no more than "
                                "stays free, which is %s of %s: give up buffers, tokens, sets "
                                "or connections, or raise shmd's memory limit or Bookkeeping= "
                                "under [Daemon] in shmd.conf",
                                USER_TEXT(model->config, user->node.key), SIZE_TEXT(total),
                                SIZE_TEXT(left_after(model, 0)),
                                SIZE_TEXT(model->bookkeeping.max_size));
        }
        count_as(model, user, total + more);
        return 0;
}

int bookkeeping_check_service(struct model *model, struct user *user, uint64_t size,
                              struct error *error) {
        return check(model, user, true, size, error);
}

int bookkeeping_check(struct model *model, struct user *user, enum limit limit, uint64_t n,
                      struct error *error) {
        /* A session has been counted with its connection, so it can always come back. */
        if (limit == LIMIT_CONNECTIONS)
                return user->used[limit] + n > user->n_sessions
                               ? check(model, user, true, n * COST_CLIENT, error)
                               : 0;
        /* Every request that changes something has a receipt, also one that gives things up. */
        if (limit == LIMIT_RESULTS && n <= 1)
                return user->n_service_bytes >= user->n_sessions * SERVICE_INCLUDED
                               ? check(model, user, true, COST_RECEIPT, error)
                               : 0;
        return n > 0 ? check(model, user, false, n * costs[limit], error) : 0;
}
