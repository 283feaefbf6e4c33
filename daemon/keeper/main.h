/* SPDX-License-Identifier: MIT */

/* The entries to the keeper and its driver processes. Each returns an exit status. */

#pragma once

#include "daemon/config/config.h"
#include "daemon/keeper/lasting.h"

/* Listens on @socket_path, or carries on from the program that executed this one. */
int keeper_main(const struct config *config, const char *socket_path, char **argv);
/* For a keeper that cannot start. In the middle of an upgrade it holds everybody's memory, so this
 * executes its program anew after a pause. Returns otherwise, or if it is told to stop. */
void keeper_start_again(char **argv);
/* Only checks that it could carry on. */
int keeper_main_trial(void);
/* Serves the front end on @fd, and ends with it. */
int keeper_main_private(const struct config *config, struct lasting *lasting, int fd);

/* @name is a kind's, or one device's. */
int driver_main(const char *name);
