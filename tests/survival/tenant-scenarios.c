/* SPDX-License-Identifier: MIT */

/* The requests about tenants, which lie outside the ledger's heap. See sweep.h. */

#include "tests/support/sets.h"
#include "tests/support/tenants.h"
#include "tests/survival/sweep.h"

#define TENANT "swept"
#define OWN "@host"

static void make_tenant(struct run *run) {
        struct msg_tenant_create wanted = { .name = TENANT, "host=32M" };
        shmc *c = run->ledger->sides[0], *inside;
        const char *socket = NULL;

        RISK(run, expect(try_create_tenant(c, wanted, &socket), 0));
        inside = CONNECT(.address = socket);
        ASSERT_EQ(heap_info(inside, OWN).max_size, 32 * MIB);
        shmc_disconnect(inside);
        remove_tenant(c, TENANT);
}

/* A later tenant of that name must find nothing. */
static void remove_tenant_with_memory(struct run *run) {
        shmc *c = run->ledger->sides[0], *inside = CONNECT(.address = CREATE_TENANT(c, TENANT));
        shmc_buffer *b = ALLOC(inside, 100, .heap = OWN);
        const char *token = EXPORT(b, .flags = SHMC_HOLD);

        PUBLISH(inside, "model", 1, .heap = OWN);
        shmc_release(b);
        shmc_disconnect(inside);
        WAIT_UNTIL(tenant_info(c, TENANT).n_clients == 0);

        RISK(run, expect(inspect_remove_tenant(c, TENANT), 0));
        ASSERT(!tenant_info(c, TENANT).name, "it is still listed");
        inside = CONNECT(.address = CREATE_TENANT(c, TENANT));
        ASSERT_OPEN_FAILS(inside, "model", -ENOENT, .heap = OWN);
        ASSERT_IMPORT_FAILS(inside, token, -ESTALE, "");
        shmc_disconnect(inside);
        remove_tenant(c, TENANT);
}

const struct scenario tenant_scenarios[] = {
        SCENARIO(make_tenant),
        SCENARIO(remove_tenant_with_memory),
        {},
};
