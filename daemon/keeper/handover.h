/* SPDX-License-Identifier: MIT */

/*
 * What a keeper tells the program that takes its place in the same process. Descriptors stay open
 * under their numbers, and driver processes stay its children.
 *
 * This is a stored format: records only grow at their end, and new ones get new types.
 */

#pragma once

#include "daemon/keeper/keeper.h"

/* For a keeper on whose devices no call is under way. Returns a memfd. */
int handover_write(struct keeper *keeper, struct error *error);
/* Whether the descriptors that it names are to outlast an exec. */
void handover_set_inherited(struct keeper *keeper, bool inherited);
/* Fills in a new keeper, whose link gets the socket of the front end that waits for it. With NULL
 * it only checks that it understands all. It touches no descriptor that the handover names. */
int handover_read(struct keeper *keeper, int fd, struct error *error);
