/* SPDX-License-Identifier: MIT */

/* The loader as a child of the front end, where no unit runs it. */

#pragma once

#include <sys/types.h>
#include <systemd/sd-event.h>

#include "base/util.h"

/* Starts zeroed. */
struct loader {
        pid_t pid; /* 0 unless it runs */
        sd_event_source *exit;
        uint64_t next_start, delay;
};

/* Starts it unless it runs or has ended a moment ago. Returns when to be called again. */
uint64_t loader_keep_running(struct loader *loader, sd_event *event, const char *address);
void loader_stop(struct loader *loader);
