/* SPDX-License-Identifier: MIT */

/* Reads /proc, and remembers each client's name and unit. */

#include <fcntl.h>
#include <string.h>

#include "client/shmctl/cgroup.h"
#include "client/shmctl/format.h"
#include "client/shmctl/memory.h"
#include "client/shmctl/process.h"

ssize_t process_read_file(pid_t pid, const char *name, char *ret, size_t size) {
        CLEANUP_CLOSE int fd =
                open(format_word("/proc/%d/%s", pid, name).text, O_RDONLY | O_CLOEXEC);
        ssize_t length = fd < 0 ? -1 : read(fd, ret, size - 1);

        length -= length > 0 && ret[length - 1] == '\n';
        ret[length < 0 ? 0 : length] = '\0';
        return length;
}

bool process_is_self(pid_t pid) {
        char self[32] = "";

        return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
               strcmp(self, format_word("%d", pid).text) == 0;
}

/* In a container, the daemon's pids would name other processes, or none. */
static int compare_pids(const struct msg_status *status, void *userdata) {
        struct shmctl *ctl = userdata;

        ctl->pids = process_is_self((pid_t)status->caller_pid) ? PIDS_OURS : PIDS_FOREIGN;
        return 0;
}

bool processes_are_visible(struct shmctl *ctl) {
        if (ctl->pids == PIDS_UNKNOWN) {
                ctl->pids = PIDS_FOREIGN;
                inspect_status(ctl->connection, compare_pids, ctl);
        }
        return ctl->pids == PIDS_OURS;
}

const struct client_process *process_get(struct shmctl *ctl, uint32_t pid) {
        static const struct client_process unknown;
        struct client_process *process = TREE_FIND(&ctl->processes, pid, struct client_process);
        char cgroups[4 * PATH_MAX];

        if (process)
                return process;
        if (!processes_are_visible(ctl))
                return &unknown;

        process = or_exit(calloc(1, sizeof(*process)));
        process_read_file((pid_t)pid, "comm", process->name, sizeof(process->name));
        process_read_file((pid_t)pid, "cgroup", cgroups, sizeof(cgroups));
        format_into(process->unit, sizeof(process->unit), "%s", cgroup_find_unit(cgroups));
        text_sanitize(process->name);
        process->node.key = pid;
        tree_insert(&ctl->processes, &process->node);
        return process;
}

void processes_forget(struct shmctl *ctl) {
        tree_free(&ctl->processes);
        ctl->pids = PIDS_UNKNOWN;
}
