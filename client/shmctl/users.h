/* SPDX-License-Identifier: MIT */

/* Tells the tenants among the uids in the daemon's listings. */

#pragma once

#include "base/account.h"
#include "client/shmctl/json.h"
#include "client/shmctl/process.h"
#include "client/shmctl/shmctl.h"

/* The tenant with that number, or NULL if there is none that the caller may see. */
const char *tenant_of(struct shmctl *ctl, uint32_t uid);
void tenants_forget(struct shmctl *ctl);

struct user_text {
        char text[sizeof(TENANT_PREFIX) + TENANT_NAME_MAX];
};

/* tenant:NAME, or else as format_user(). */
struct user_text format_client_user(struct shmctl *ctl, uint32_t uid);

/* The member that goes with a "uid" in JSON, and is left out without a name. */
/* clang-format off */
#define TENANT(name) { "tenant", text_is_empty(name) ? NULL : text_to_json(name) }
/* clang-format on */

/* Who the client is, for any row that has a pid, a uid and a name. */
#define CLIENT_MEMBERS(ctl, row)                                                                  \
        NUMBER("pid", (row)->pid), NUMBER("uid", (row)->uid), TENANT(tenant_of(ctl, (row)->uid)), \
                TEXT("name", (row)->name), TEXT("process", process_get(ctl, (row)->pid)->name),   \
                TEXT("unit", process_get(ctl, (row)->pid)->unit)
