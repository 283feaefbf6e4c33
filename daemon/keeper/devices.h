/* SPDX-License-Identifier: MIT */

/* The keeper's devices. */

#pragma once

#include "daemon/keeper/keeper.h"

int kept_devices_discover(struct keeper *keeper, struct error *error);
/* These send the front end the devices' present state. */
void kept_devices_announce(struct keeper *keeper);
void kept_device_announce(struct kept_device *device);
/* -ENODEV unless it is open. */
int kept_device_find(struct keeper *keeper, const char *name, struct kept_device **ret,
                     struct error *error);
