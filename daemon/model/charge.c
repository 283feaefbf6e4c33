/* SPDX-License-Identifier: MIT */

/* Whether a user may be charged more: the limits, and the ceiling of the bookkeeping. */

#include <inttypes.h>

#include "base/text.h"
#include "daemon/model/charge.h"

/* Even when all is taken, those who could give something up can connect a few times. */
#define SERVICE_MIN MIB
#define SERVICE_INCLUDED (16 * KIB) /* COST_CLIENT is generous enough for this much beside it */

static uint64_t left_after(const struct model *model, uint64_t more) {
        return sub_saturating(model->bookkeeping.max_size, model->bookkeeping.size + more);
}

static int fail_bookkeeping(const struct model *model, const struct user *user,
                            struct error *error) {
        return fail(error, -EDQUOT,
                    "user %s takes %s of shmd's own memory, and may take no more than stays free, "
                    "which is %s of %s: give up buffers, tokens, sets or connections, or raise "
                    "shmd's memory limit or Bookkeeping= under [Daemon] in shmd.conf",
                    USER_TEXT(model, user->node.key), SIZE_TEXT(user->bookkeeping),
                    SIZE_TEXT(left_after(model, 0)), SIZE_TEXT(model->bookkeeping.max_size));
}

int bookkeeping_check_service(struct model *model, struct user *user, uint64_t size,
                              struct error *error) {
        uint64_t service = user_n_clients(user) * COST_CLIENT + user->used[RESOURCE_SERVICE_BYTES] +
                           user->used[LIMIT_QUEUED_REPLIES] * resource_costs[LIMIT_QUEUED_REPLIES];
        bool could_help = user->node.key == 0 || user->bookkeeping > service;

        if (service + size <= max_u64(left_after(model, size), could_help ? SERVICE_MIN : 0))
                return 0;
        return fail_bookkeeping(model, user, error);
}

int user_fail_limit(const struct model *model, const struct user *user, enum limit limit,
                    struct error *error) {
        return fail(error, -EDQUOT,
                    "user %s would exceed the limit of %" PRIu64
                    " %s: give some up, or raise %s= under [Limits] in shmd.conf",
                    USER_TEXT(model, user->node.key), model->config->limits[limit],
                    limit_infos[limit].what, limit_infos[limit].key);
}

int user_check(struct model *model, struct user *user, enum limit limit, uint64_t n,
               struct error *error) {
        uint64_t n_sessions = user->used[RESOURCE_SESSIONS], size = n * resource_costs[limit];

        if (n > 0 && add_saturating(user->used[limit], n) > model->config->limits[limit])
                return user_fail_limit(model, user, limit, error);

        /* A session has been counted with its connection, so it can always come back. */
        if (limit == LIMIT_CONNECTIONS)
                return user->used[limit] + n > n_sessions
                               ? bookkeeping_check_service(model, user, n * COST_CLIENT, error)
                               : 0;
        /* Every request that changes something has a receipt, also one that gives something up. */
        if (limit == LIMIT_RESULTS && n <= 1)
                return user->used[RESOURCE_SERVICE_BYTES] >= n_sessions * SERVICE_INCLUDED
                               ? bookkeeping_check_service(model, user, COST_RECEIPT, error)
                               : 0;
        /* Nobody may have more than stays free, so each leaves room for the next. */
        if (n > 0 && user->bookkeeping + size > left_after(model, size))
                return fail_bookkeeping(model, user, error);
        return 0;
}
