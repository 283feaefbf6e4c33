/* SPDX-License-Identifier: MIT */

/* Reading the configuration again, on SIGHUP or a request. A worker does it, since looking up a
 * user may wait for a directory service without limit. */

#pragma once

#include <systemd/sd-event.h>

#include "daemon/config/config.h"

/* Called on the event loop. Takes over @config, which is NULL if @error says why. Fails unless that
 * is in force then. */
typedef int reload_fn(struct config *config, struct error *error, void *userdata);

/* Once per process. @path is as for config_load(). */
int reload_watch(sd_event *event, const char *path, reload_fn *done, void *userdata);
