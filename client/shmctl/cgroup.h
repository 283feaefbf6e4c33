/* SPDX-License-Identifier: MIT */

/* Which systemd unit a process belongs to. */

#pragma once

/* The systemd unit in the text of /proc/PID/cgroup, or "". The result lies in @text, which is cut
 * up. Below a user's manager it is the user's unit. */
const char *cgroup_find_unit(char *text);
