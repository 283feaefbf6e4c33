/* SPDX-License-Identifier: MIT */

/*
 * Released guarded buffers. Their addresses hold no memory, and are kept from reuse for a while, so
 * that a late access faults and can be named.
 */
#pragma once

#include "client/lib/process/region.h"
#include "hal/user.h"

/* Takes over @region and @hal, and lets go of the memory at once. */
void quarantine_add(struct region *region, const struct hal_user *device, struct hal_mapping hal);
/* Gives all the addresses back. Returns whether there were any. */
bool quarantine_flush(void);
