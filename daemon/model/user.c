/* SPDX-License-Identifier: MIT */

/* Users, and the rate at which each may cause lines in the log. */

#include <assert.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/model/user.h"

#define LOG_WINDOW_USEC (10 * USEC_PER_SEC)

struct user *user_get(struct model *model, uint32_t uid) {
        struct user *user = TREE_FIND(&model->users, uid, struct user);

        if (!user && (user = calloc(1, sizeof(*user)))) {
                user->node.key = uid;
                user->model = model;
                list_init(&user->children);
                turn_queue_init(&user->turns, uid);
                tree_insert(&model->users, &user->node);
        }
        return user;
}

void user_free(struct model *model, struct user *user) {
        for (size_t i = 0; i < N_RESOURCES; i++)
                assert(user->used[i] == 0);
        assert(user->bookkeeping == 0);
        list_remove(&user->turns.link);
        tree_remove(&model->users, &user->node);
        free(user);
}

struct id_text user_format(const struct model *model, uint64_t uid, const struct names *names) {
        const struct tenant *tenant = TREE_FIND(&model->tenants, uid, struct tenant);
        struct id_text result;

        if (!tenant)
                return names_format(names ? &names->users : &(struct tree){}, uid);
        snprintf(result.text, sizeof(result.text), TENANT_PREFIX "%s", tenant->name);
        return result;
}

bool user_may_log(const struct model *model, const struct user *user, struct rate_limit *rate) {
        uint64_t now = now_usec(), limit = model->config->limits[LIMIT_LOG_LINES];
        struct log_subject subject = { .message_id = MESSAGE_SUPPRESSED,
                                       .tenant = user_tenant_name(user) };

        if (now >= rate->window_end)
                *rate = (struct rate_limit){ .window_end = now + LOG_WINDOW_USEC };
        if (rate->n_logged < limit) {
                rate->n_logged++;
                return true;
        }
        if (rate->n_suppressed++ == 0 && limit > 0)
                log_entry(LOG_WARNING, &subject,
                          "User %s has caused %" PRIu64
                          " line%s (LogLines=); leaving out the rest of these 10 seconds.",
                          user_format(model, user->node.key, NULL).text, limit, plural(limit));
        return false;
}
