/* SPDX-License-Identifier: MIT */

/* Replacing the keeper's program with the installed one, while a new front end waits. */

#pragma once

#include "daemon/keeper/keeper.h"

/* Names the descriptor of the handover, to a successor or to its trial run. */
#define UPGRADE_HANDOVER_VARIABLE "SHMD_HANDOVER_FD"
#define UPGRADE_TRIAL_OPTION "--check-handover"

/* Whether another program has been installed in this one's place. */
bool upgrade_is_available(const struct keeper *keeper);
/* Whether the keeper could be replaced at this moment. */
bool upgrade_may_start(struct keeper *keeper);
/* Returns only if it fails, and then nothing has changed. */
int upgrade_run(struct keeper *keeper, struct error *error);
