/* SPDX-License-Identifier: MIT */

/* What reaches across all kinds of object: configuring, ending a session, and freeing a model. */

#pragma once

#include "daemon/model/session.h"

/* Calls neither hooks nor the observer. All allocations have been cancelled. */
void model_deinit(struct model *model);

/* Applies @config, which must outlive its use, or fails and changes nothing. When @starting, a heap
 * that cannot be changed is left as it is instead, since refusing would help nobody. */
int model_configure(struct model *model, const struct config *config, bool starting,
                    struct error *error);

/* What it holds is released over the next turns. Its allocations must have been cancelled. */
void session_end(struct model *model, struct session *session);
