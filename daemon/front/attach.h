/* SPDX-License-Identifier: MIT */

/* Taking over from a keeper. */

#pragma once

#include "daemon/front/server.h"

/* Fills a new server from what its keeper holds, and applies @config. */
int server_attach(struct server *server, const struct config *config, struct error *error);
