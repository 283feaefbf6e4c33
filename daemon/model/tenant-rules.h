/* SPDX-License-Identifier: MIT */

/* What becomes of a tenant's memory when it is changed, falls idle or is removed. */

#pragma once

#include "daemon/model/heap.h"
#include "daemon/model/tenant.h"

/* Also for a new one, which takes up the own heaps that a saved state has under its name. */
void tenant_apply(struct model *model, struct tenant *tenant,
                  const struct tenant_settings *settings);
/* Its last client is leaving, so KeepIdle= counts from now. */
void tenant_note_use(struct model *model, const struct tenant *tenant);

/* Of its own heaps together. */
void tenant_measure(const struct model *model, const struct tenant *tenant, uint64_t *ret_reserved,
                    uint64_t *ret_used);

/* Whether it has no clients, no tokens, and nothing in its own heaps. */
bool tenant_is_empty(const struct model *model, const struct tenant *tenant);
/* -EBUSY while it has clients, or somebody else has its sets, channels or parked copies open. */
int tenant_check_removable(const struct model *model, const struct tenant *tenant,
                           struct error *error);
/* Drops some of a removable one's sets and tokens, and returns whether nothing is left to drop or
 * to wait for. @cursor is 0 at first. */
bool tenant_purge(struct model *model, struct tenant *tenant, uint64_t *cursor);
/* After that: removes its own heaps. Buffers that others still hold go when they are released. */
void tenant_discard_heaps(struct model *model, struct tenant *tenant, const struct session *by);
