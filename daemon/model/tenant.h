/* SPDX-License-Identifier: MIT */

/*
 * Tenants: users that are known by the socket that they connect to. Each has a user with a number
 * of its own, on which all limits and turns are counted. Heaps admit it by its name alone.
 *
 * They are no part of the saved state, since they outlast that; see daemon/front/tenant-folder.h.
 */

#pragma once

#include "daemon/model/user.h"

/* A number that nothing refers to, or NO_ID. */
uint32_t tenant_unused_uid(const struct model *model);
/* NULL without memory. The name and the number are free. */
struct tenant *tenant_new(struct model *model, uint32_t uid, const char *name);
void tenant_free(struct model *model, struct tenant *tenant);
struct tenant *tenant_find(const struct model *model, const char *name);
