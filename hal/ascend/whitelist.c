/* SPDX-License-Identifier: MIT */

/* Records which processes have been put on a whitelist. */

#include <inttypes.h>

#include "hal/ascend/abi.h"
#include "hal/ascend/whitelist.h"

void ascend_whitelist_deinit(struct ascend_whitelist *whitelist) {
        free(whitelist->processes);
        *whitelist = (struct ascend_whitelist){};
}

bool ascend_whitelist_contains(const struct ascend_whitelist *whitelist,
                               const struct ascend_process *process) {
        for (size_t i = 0; i < whitelist->n_processes; i++)
                if (ascend_process_is_same(&whitelist->processes[i], process))
                        return true;
        return false;
}

bool ascend_whitelist_all_exited(const struct ascend_whitelist *whitelist) {
        for (size_t i = 0; i < whitelist->n_processes; i++)
                if (!ascend_process_is_gone(&whitelist->processes[i]))
                        return false;
        return true;
}

int ascend_whitelist_reserve(struct ascend_whitelist *whitelist, struct error *error) {
        struct ascend_process *processes = whitelist->processes;
        size_t n_live = 0, n_allocated;

        if (whitelist->n_processes < whitelist->n_allocated)
                return 0;

        for (size_t i = 0; i < whitelist->n_processes; i++)
                if (!ascend_process_is_gone(&processes[i]))
                        processes[n_live++] = processes[i];
        whitelist->n_processes = n_live;

        n_allocated = 2 * n_live + 4;
        processes = reallocarray(processes, n_allocated, sizeof(*processes));
        if (!processes)
                return fail_oom(error);
        whitelist->processes = processes;
        whitelist->n_allocated = n_allocated;
        return 0;
}

void ascend_whitelist_add(struct ascend_whitelist *whitelist,
                          const struct ascend_process *process) {
        size_t i = 0;

        while (i < whitelist->n_processes && whitelist->processes[i].pid != process->pid)
                i++;
        whitelist->processes[i] = *process;
        whitelist->n_processes += i == whitelist->n_processes;
        whitelist->n_admitted++;
}

bool ascend_whitelist_overflowed(const struct ascend_whitelist *whitelist, int32_t status) {
        return status == ASCEND_DRV_ERROR_PARA_ERROR &&
               whitelist->n_admitted >= ASCEND_WHITELIST_MIN;
}

int ascend_whitelist_fail_full(const struct ascend_whitelist *whitelist, struct error *error) {
        return fail(error, -E2BIG,
                    "the segment's whitelist is full after %" PRIu64 " processes, and the driver "
                    "cannot remove any: %s; put the data in a new buffer, or update the driver",
                    whitelist->n_admitted, error->text);
}
