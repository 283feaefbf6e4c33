/* SPDX-License-Identifier: MIT */

/* What both roles need as processes: limits, signals and an event loop. */

#pragma once

#include <signal.h>
#include <systemd/sd-event.h>

#include "base/error.h"

/* Raises the descriptor limit, ignores SIGPIPE, and blocks the signals that event loops handle. */
void process_prepare(void);
uint64_t process_fd_limit(void);
/* Fails with "shmd DOING: cause", and names the descriptor limit if that is the cause. */
int process_fail(struct error *error, int code, const char *doing);
int process_fail_fd_limit(struct error *error);
/* Completes "the process ...". */
void process_describe_exit(const siginfo_t *info, char *text, size_t size);
/* Like sd_notify(), but drops @message rather than wait for the service manager. */
void process_notify(const char *message);

/* An event loop that exits with 0 on SIGTERM, and on SIGINT if @interruptible. */
int process_event_new(bool interruptible, sd_event **ret, struct error *error);
