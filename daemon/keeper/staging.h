/* SPDX-License-Identifier: MIT */

/* Copies between a card's segment and a host segment's file, through pinned memory. */

#pragma once

#include "daemon/keeper/work.h"

/* So much is copied in one piece of work. */
#define STAGING_STEP (32 * MIB)

/* Does a WORK_COPY. *@staging is pinned memory, which the first step gets, and which the last step
 * or a failure gives back. */
int staging_copy(const struct hal_owner *owner, const struct work *work, uint64_t *staging,
                 struct error *error);
