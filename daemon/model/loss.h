/* SPDX-License-Identifier: MIT */

/* What becomes of a card's memory when its driver process has died. */

#pragma once

#include "daemon/model/device.h"

/* Makes everything in its segments up to device->lost_up_to stale, and logs it. Sets are unlinked.
 * Buffers stay until their holders release them, on no heap's account. The keeper remembers which
 * segments are lost, so this is not saved, but repeated after a restart. */
void device_lose_memory(struct model *model, struct device *device);
