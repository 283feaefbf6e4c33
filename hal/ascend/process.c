/* SPDX-License-Identifier: MIT */

/* Identifies a process by its start time in /proc. */

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "hal/ascend/process.h"

/* Numbered as in proc(5). */
#define STAT_FIELD_NAME 2
#define STAT_FIELD_FLAGS 9
#define STAT_FIELD_START 22
#define PF_FORKNOEXEC 0x40

struct ascend_process ascend_process_identify(pid_t pid) {
        struct ascend_process process = { .pid = pid };
        char path[32], line[1024] = "";
        CLEANUP_CLOSE int fd = -1;
        uint64_t flags = 0;
        const char *p;

        snprintf(path, sizeof(path), "/proc/%d/stat", pid);
        fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || read(fd, line, sizeof(line) - 1) <= 0)
                return process;

        /* The name may hold spaces and parentheses. */
        p = strrchr(line, ')');
        for (unsigned field = STAT_FIELD_NAME + 1; p && field <= STAT_FIELD_START; field++) {
                p = strchr(p + 1, ' ');
                if (p && field == STAT_FIELD_FLAGS)
                        flags = strtoull(p, NULL, 10);
        }
        if (p) {
                process.identified = true;
                process.forked = flags & PF_FORKNOEXEC;
                process.start_ticks = strtoull(p, NULL, 10);
        }
        return process;
}

bool ascend_process_is_same(const struct ascend_process *a, const struct ascend_process *b) {
        return a->pid == b->pid && a->identified && b->identified &&
               a->start_ticks == b->start_ticks;
}

bool ascend_process_is_gone(const struct ascend_process *process) {
        struct ascend_process now = ascend_process_identify(process->pid);

        if (!now.identified)
                return kill(process->pid, 0) < 0 && errno == ESRCH;
        return process->identified && now.start_ticks != process->start_ticks;
}
