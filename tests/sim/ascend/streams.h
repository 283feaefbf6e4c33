/* SPDX-License-Identifier: MIT */
#pragma once

/* Queued work, which is done only when it is waited for. All of this needs the lock. */

#include "tests/sim/ascend/driver.h"

/* Records a violation if queued work needs @range, which is about to go. */
void streams_check_unused(const struct object *range);
