/* SPDX-License-Identifier: MIT */

/* An idle loader has no connection, and sleeps on a pipe that the front end closes. */

#pragma once

#include "daemon/front/server.h"

/* Also done by the end of this process. */
void loaders_wake(struct server *server);
