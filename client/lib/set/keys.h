/* SPDX-License-Identifier: MIT */

/* Naming a set's keys in fault reports. */
#pragma once

#include "client/lib/set/set.h"

/* Once, when the entries are final. Without memory, reports name only the buffer. */
void keys_give_to_regions(const shmc_set *s);
