/* SPDX-License-Identifier: MIT */
/* ascend-simctl and cuda-simctl: each looks into a running simulation, and interferes with it. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/sim/control.h"
#include "tests/sim/table.h"

static int run_leaks(char **arguments) {
        uint64_t pid = arguments[0] ? sim_control_number(arguments[0]) : 0;
        int status = SIM_EXIT_YES;
        char text[256];

        for (size_t i = 0; i < sim_state->n_processes; i++) {
                const struct sim_process *process = &sim_state->processes[i];

                if (process->id != 0 && (!arguments[0] || (uint64_t)process->pid == pid) &&
                    objects_describe(process, text, sizeof(text))) {
                        puts(text);
                        status = SIM_EXIT_NO;
                }
        }
        if (!arguments[0] && objects_describe_strays(text, sizeof(text))) {
                puts(text);
                status = SIM_EXIT_NO;
        }
        return status;
}

static int run_used(char **arguments) {
        int64_t device = arguments[0] ? (int64_t)sim_control_number(arguments[0]) : -1;

        objects_collect();
        printf("%" PRIu64 "\n", objects_used(-1, device));
        return SIM_EXIT_YES;
}

static int run_reset(char **arguments) {
        uint64_t device = sim_control_number(arguments[0]);
        int status = SIM_EXIT_YES;

        for (size_t i = 0; device < 64 && i < sim_state->n_processes; i++) {
                const struct sim_process *process = &sim_state->processes[i];

                if (process->id != 0 && process->open_devices & UINT64_C(1) << device) {
                        printf("pid=%d has it open\n", process->pid);
                        status = SIM_EXIT_NO;
                }
        }
        return status;
}

static int access_process(char **arguments, void *data, size_t size, bool write) {
        uint64_t pid = sim_control_number(arguments[0]);
        uint64_t address = sim_control_number(arguments[1]);

        for (size_t i = 0; i < sim_state->n_processes; i++) {
                const struct sim_process *process = &sim_state->processes[i];
                int r;

                if (process->id == 0 || (uint64_t)process->pid != pid)
                        continue;
                r = objects_access(process->id, NO_DEVICE, &address, data, size, write);
                if (r == 0)
                        return SIM_EXIT_YES;
                fprintf(stderr, "fault at 0x%" PRIx64 ": %s\n", address,
                        r == -EFAULT ? "reserved, but without memory" : "not reserved");
                return SIM_EXIT_NO;
        }
        fprintf(stderr, "process %" PRIu64 " does not use the simulator\n", pid);
        return SIM_EXIT_USAGE;
}

static int run_peek(char **arguments) {
        uint64_t size = sim_control_number(arguments[2]);
        CLEANUP_FREE char *data = size <= GIB ? malloc(size + 1) : NULL;
        int status;

        if (!data) {
                fputs("that is too much to read at once\n", stderr);
                return SIM_EXIT_USAGE;
        }
        status = access_process(arguments, data, size, false);
        if (status == SIM_EXIT_YES) {
                sim_unlock();
                fwrite(data, 1, size, stdout);
                sim_lock();
        }
        return status;
}

static int run_poke(char **arguments) {
        return access_process(arguments, arguments[2], strlen(arguments[2]), true);
}

int main(int argc, char **argv) {
        static const struct sim_command commands[] = {
                { "leaks", "[PID]", 0, 1, run_leaks },
                { "used", "[DEVICE]", 0, 1, run_used },
                { "reset", "DEVICE", 1, 1, run_reset },
                { "peek", "PID ADDRESS SIZE", 3, 3, run_peek },
                { "poke", "PID ADDRESS TEXT", 3, 3, run_poke },
                { 0 },
        };

        return sim_control_main(argc, argv, commands);
}
