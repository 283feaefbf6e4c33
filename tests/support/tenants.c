/* SPDX-License-Identifier: MIT */
#include "tests/support/tenants.h"

struct search {
        const char *name;
        struct msg_tenant found;
};

static int copy_row(const struct msg_tenant *row, void *userdata) {
        struct search *search = userdata;

        if (strcmp(row->name, search->name) != 0)
                return 0;
        search->found = *row;
        search->found.name = search->name;
        search->found.socket = format("%s", row->socket);
        search->found.quotas = format("%s", row->quotas);
        return 0;
}

int try_create_tenant(shmc *c, struct msg_tenant_create wanted, const char **ret_socket) {
        struct search search = { .name = wanted.name };
        int r = inspect_create_tenant(c, &wanted, copy_row, &search);

        *ret_socket = search.found.socket;
        return r;
}

struct msg_tenant tenant_info(shmc *c, const char *name) {
        struct search search = { .name = name };

        ASSERT_OK(inspect_tenants(c, copy_row, &search));
        return search.found;
}

void remove_tenant(shmc *c, const char *name) {
        WAIT_UNTIL(tenant_info(c, name).n_clients == 0);
        ASSERT_OK(inspect_remove_tenant(c, name));
}
