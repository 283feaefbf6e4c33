/* SPDX-License-Identifier: MIT */

/* Proving to the daemon that this process can open a card; see "Cards" in shmd-protocol(7). */
#pragma once

#include "base/error.h"

/* Opens the node of @device that has the device number @number, and sends that on @socket, which it
 * takes over. -ENODEV if it cannot be opened. */
int card_proof_send(int socket, const char *device, uint64_t number, struct error *error);
