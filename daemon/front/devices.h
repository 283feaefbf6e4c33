/* SPDX-License-Identifier: MIT */

/* What the keeper tells about devices, and the requests that wait for it. */

#pragma once

#include "daemon/front/request.h"

/* Applies a KEEPER_DEVICE or KEEPER_KIND event, and ignores others. */
int devices_handle_event(struct server *server, struct received *packet);
/* Has the keeper look again at each device's free memory and at its node's permissions. */
void devices_query(struct server *server);
/* The keeper read Enable= at its start, so it is told of each change since. */
void devices_tell_configuration(struct server *server);
/* Likewise, and returns REQUEST_PENDING. @request goes on with the answers, or soon without. */
int devices_query_for(struct request *request);
