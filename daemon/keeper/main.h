/* SPDX-License-Identifier: MIT */

/* Running as the keeper. Both return the exit status. */

#pragma once

#include "daemon/config/config.h"

int keeper_main(const struct config *config, const char *socket_path);
/* For the one front end at the other end of @fd. */
int keeper_main_private(const struct config *config, int fd);
