/* SPDX-License-Identifier: MIT */

/*
 * Forked children. Each is a session without a client, which holds what the child has inherited.
 *
 * A fork has happened by the time it is heard of, so it cannot be refused. What would pass a limit
 * goes to an overflow session instead, which several children share until the last has gone.
 */

#pragma once

#include "daemon/model/buffer.h"

/* The session for a child of @sender's process. NULL without memory. */
struct session *child_get(struct model *model, const struct session *sender,
                          const struct msg_fork *fork);
/* Gives @child one reference, unless @parent has none. Fails only for lack of memory. */
int child_inherit(struct model *model, struct session *child, const struct session *parent,
                  const struct msg_inherited *item);
void child_release(struct model *model, struct session *child, const struct msg_inherited *item);

/* Whether a child that has a session of its own still needs @overflow. */
bool overflow_is_used(const struct session *overflow);

/* A child that holds memory of @heap, or if that is NULL of any heap on @device that @viewer may
 * read. The search is bounded, and may miss one. */
const struct session *children_find_holder(const struct model *model, const struct device *device,
                                           const struct heap *heap, const struct session *viewer);
