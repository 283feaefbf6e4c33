/* SPDX-License-Identifier: MIT */

/* Serving the front end. */

#pragma once

#include "daemon/keeper/keeper.h"

/* Takes over @fd. @userdata is the keeper. */
void keeper_accept(int fd, void *userdata);
/* Serves @fd without asking who is there. Takes it over even if this fails. */
int keeper_serve(struct keeper *keeper, int fd);
/* While a new front end waits for an upgrade, does that or gives up. Returns when it is next due.
 */
uint64_t keeper_upgrade(struct keeper *keeper);
/* Writes what is queued. Returns for how long the loop may sleep. */
uint64_t keeper_write(struct keeper *keeper);
