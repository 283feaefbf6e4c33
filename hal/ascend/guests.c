/* SPDX-License-Identifier: MIT */
#include <inttypes.h>

#include "hal/ascend/abi.h"
#include "hal/ascend/guests.h"

void ascend_guests_deinit(struct ascend_guests *guests) {
        free(guests->processes);
        *guests = (struct ascend_guests){};
}

bool ascend_guests_contain(const struct ascend_guests *guests,
                           const struct ascend_process *process) {
        for (size_t i = 0; i < guests->n_processes; i++)
                if (ascend_process_is_same(&guests->processes[i], process))
                        return true;
        return false;
}

bool ascend_guests_are_gone(const struct ascend_guests *guests) {
        for (size_t i = 0; i < guests->n_processes; i++)
                if (!ascend_process_is_gone(&guests->processes[i]))
                        return false;
        return true;
}

int ascend_guests_reserve(struct ascend_guests *guests, struct error *error) {
        struct ascend_process *processes = guests->processes;
        size_t n_live = 0, n_allocated;

        if (guests->n_processes < guests->n_allocated)
                return 0;

        for (size_t i = 0; i < guests->n_processes; i++)
                if (!ascend_process_is_gone(&processes[i]))
                        processes[n_live++] = processes[i];
        guests->n_processes = n_live;

        n_allocated = 2 * n_live + 4;
        processes = reallocarray(processes, n_allocated, sizeof(*processes));
        if (!processes)
                return fail_oom(error);
        guests->processes = processes;
        guests->n_allocated = n_allocated;
        return 0;
}

void ascend_guests_add(struct ascend_guests *guests, const struct ascend_process *process) {
        size_t i = 0;

        while (i < guests->n_processes && guests->processes[i].pid != process->pid)
                i++;
        guests->processes[i] = *process;
        guests->n_processes += i == guests->n_processes;
        guests->n_admitted++;
}

bool ascend_guests_overflowed(const struct ascend_guests *guests, int32_t status) {
        return status == ASCEND_DRV_ERROR_PARA_ERROR && guests->n_admitted >= ASCEND_WHITELIST_MIN;
}

int ascend_guests_fail_full(const struct ascend_guests *guests, struct error *error) {
        return fail(error, -E2BIG,
                    "the segment's whitelist is full after %" PRIu64 " processes, and the driver "
                    "cannot remove any: %s; put the data in a new buffer, or update the driver",
                    guests->n_admitted, error->text);
}
