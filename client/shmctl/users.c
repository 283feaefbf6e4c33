/* SPDX-License-Identifier: MIT */

/* Asks for the tenants' names when the first of their numbers turns up. */

#include "client/shmctl/users.h"
#include "client/shmctl/format.h"

struct known_tenant {
        struct tree_node node;
        char name[TENANT_NAME_MAX + 1]; /* empty if the daemon did not list it */
};

static struct known_tenant *get(struct shmctl *ctl, uint32_t uid) {
        return or_exit(TREE_GET(&ctl->tenants, uid, struct known_tenant));
}

static int remember(const struct msg_tenant *tenant, void *ctl) {
        text_copy(get(ctl, tenant->uid)->name, TENANT_NAME_MAX + 1, tenant->name);
        return 0;
}

const char *tenant_of(struct shmctl *ctl, uint32_t uid) {
        const char *name;

        if (uid < PROTO_TENANT_UID_FIRST || uid > PROTO_TENANT_UID_LAST)
                return NULL;
        /* If that fails, the number is shown. */
        if (!ctl->tenants.root)
                inspect_tenants(ctl->connection, remember, ctl);
        name = get(ctl, uid)->name;
        return *name ? name : NULL;
}

void tenants_forget(struct shmctl *ctl) {
        tree_free(&ctl->tenants);
}

struct user_text format_client_user(struct shmctl *ctl, uint32_t uid) {
        const char *tenant = tenant_of(ctl, uid);
        struct user_text result;

        format_into(result.text, sizeof(result.text), "%s%s", tenant ? TENANT_PREFIX : "",
                    tenant ?: format_user(uid).text);
        return result;
}
