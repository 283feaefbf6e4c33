/* SPDX-License-Identifier: MIT */

/* Tenants and their numbers. */

#include <search.h>
#include <string.h>

#include "base/text.h"
#include "daemon/model/tenant.h"
#include "proto/tenants.h"

struct tenant *tenant_find(const struct model *model, const char *name) {
        struct tenant **found = tfind(name, &model->tenants_by_name, compare_strings);

        return found ? *found : NULL;
}

static bool is_unused(const struct user *user) {
        for (size_t i = 0; i < N_RESOURCES; i++)
                if (user->used[i] != 0)
                        return false;
        return !user->tenant;
}

uint32_t tenant_unused_uid(const struct model *model) {
        for (uint32_t uid = PROTO_TENANT_UID_FIRST; uid <= PROTO_TENANT_UID_LAST; uid++) {
                const struct user *user = TREE_FIND(&model->users, uid, struct user);

                if (!user || is_unused(user))
                        return uid;
        }
        return NO_ID;
}

struct tenant *tenant_new(struct model *model, uint32_t uid, const char *name) {
        CLEANUP_FREE struct tenant *tenant = calloc(1, sizeof(*tenant));

        if (!tenant)
                return NULL;
        text_copy(tenant->name, sizeof(tenant->name), name);
        tenant->user = user_get(model, uid);
        if (!tenant->user || !tsearch(tenant, &model->tenants_by_name, compare_strings))
                return NULL;
        tenant->node.key = uid;
        tenant->user->tenant = tenant;
        tree_insert(&model->tenants, &tenant->node);
        return TAKE(tenant);
}

void tenant_free(struct model *model, struct tenant *tenant) {
        timer_disarm(model, &tenant->idle_timer);
        tdelete(tenant, &model->tenants_by_name, compare_strings);
        tree_remove(&model->tenants, &tenant->node);
        tenant->user->tenant = NULL;
        free(tenant);
}
