/* SPDX-License-Identifier: MIT */

/* What /proc tells about a process. The daemon is sandboxed and must not block, so shmctl
 * reads that itself. */

#pragma once

#include "client/shmctl/shmctl.h"

#define UNIT_NAME_SIZE 256

/* Reads /proc/PID/@name into @ret as a string, without a last newline. Returns the length, or -1.
 */
ssize_t process_read_file(pid_t pid, const char *name, char *ret, size_t size);
/* Whether /proc calls this process @pid. It does not if it belongs to another pid namespace. */
bool process_is_self(pid_t pid);

/* Both are printable, and "" if they are not to be had. */
struct client_process {
        struct tree_node node;
        char name[16], unit[UNIT_NAME_SIZE];
};

/* Whether the daemon's pids are those of /proc. The first call asks it. */
bool processes_are_visible(struct shmctl *ctl);
/* @pid is as the daemon gave it. Never NULL; it lasts until processes_forget(). */
const struct client_process *process_get(struct shmctl *ctl, uint32_t pid);
void processes_forget(struct shmctl *ctl);
