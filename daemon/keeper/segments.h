/* SPDX-License-Identifier: MIT */

/* The keeper's segments, as the front end asks for them. */

#pragma once

#include "daemon/keeper/keeper.h"

/* Starts on a request that needs a device, and answers it later unless this fails. */
int segments_request(struct keeper *keeper, const struct ticket *ticket, struct wire *payload,
                     struct error *error);
void segments_announce(struct keeper *keeper);
/* Gives everything back to the drivers, waiting for them until @deadline at most. */
void segments_destroy_all(struct keeper *keeper, uint64_t deadline);
