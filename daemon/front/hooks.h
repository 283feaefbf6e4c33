/* SPDX-License-Identifier: MIT */

/* What the model needs from the front end. */

#pragma once

#include "daemon/front/server.h"

extern const struct model_hooks keeper_hooks;

/* Destroys a segment that the model does not have. If that fails, the next front end tries. */
int keeper_destroy_orphan(struct server *server, uint64_t segment);
