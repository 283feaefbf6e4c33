/* SPDX-License-Identifier: MIT */
#pragma once

/* What the HAL's and the runtime's copies have in common. These need the lock, let go of it while
 * bytes move, and return the HAL's codes. */

#include "base/util.h"

int64_t device_of_copy(uint64_t destination, uint64_t source);
int copy_bytes(uint64_t destination, size_t room, uint64_t source, size_t size);
int fill_bytes(uint64_t destination, size_t room, uint8_t value, size_t size);
