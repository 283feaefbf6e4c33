/* SPDX-License-Identifier: MIT */

/* Opening and closing cards. */

#pragma once

#include "daemon/keeper/devices.h"

/* Opens and closes cards as they are needed. Returns when it is next due. */
uint64_t kept_devices_work(struct keeper *keeper);
/* Whether no call is under way on any. */
bool kept_devices_are_quiet(struct keeper *keeper);
