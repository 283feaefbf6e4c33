/* SPDX-License-Identifier: MIT */

/*
 * Which cards a tenant's session has proved that it can open. A container's runtime decides that,
 * and the kernel tells nobody but by the result of open(). None of it is saved, since the library
 * proves it again when asked.
 */

#pragma once

#include "daemon/model/device.h"

/* PROTO_ERROR_UNPROVED while @session has to prove that before it gets memory on @device. */
int card_proof_check(const struct device *device, const struct session *session,
                     struct error *error);
/* Does nothing without memory. */
void card_proof_note(const struct device *device, struct session *session);
