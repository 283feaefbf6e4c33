/* SPDX-License-Identifier: MIT */

/* What closing an end needs of its frames. */
#pragma once

#include "client/lib/channel/end.h"

/* Releases every frame that is still here. The work on the card has ended. */
void frames_release_all(shmc_channel *ch);
bool frames_are_held(const shmc_channel *ch);
