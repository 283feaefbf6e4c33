/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "tests/sim/pids.h"
#include "tests/sim/state.h"

#define KERNEL_INITIAL_PID_NAMESPACE UINT64_C(0xeffffffc)
#define FIRST_IMPOSSIBLE_PID (1 << 22)
#define STAT_START_FIELD 22
#define NS_PER_S UINT64_C(1000000000)

/* What /proc says of a process. What it does not say is 0. */
struct identity {
        uint64_t outer_pid, inner_pid;
        uint64_t start_ticks;
        uint64_t pid_namespace;
        bool nested;
};

static struct identity own;
static int32_t known_pid;   /* 0 until there is one */
static int32_t made_up_pid; /* until then */

static FILE *open_proc(const char *process, const char *file) {
        char path[64];

        snprintf(path, sizeof(path), "/proc/%s/%s", process, file);
        return fopen(path, "re");
}

DEFINE_CLEANUP(FILE *, fclose)

static void read_pids(const char *process, struct identity *identity) {
        CLEANUP(fclosep) FILE *file = open_proc(process, "status");
        char line[512];

        while (file && fgets(line, sizeof(line), file)) {
                char *rest;

                if (strncmp(line, "NSpid:", 6) != 0)
                        continue;
                identity->outer_pid = identity->inner_pid = strtoull(line + 6, &rest, 10);
                while (*rest == '\t') {
                        identity->inner_pid = strtoull(rest + 1, &rest, 10);
                        identity->nested = true;
                }
        }
}

static uint64_t read_start_ticks(const char *process) {
        CLEANUP(fclosep) FILE *file = open_proc(process, "stat");
        char line[1024], *field;

        if (!file || !fgets(line, sizeof(line), file))
                return 0;
        field = strrchr(line, ')'); /* ends field 2, which may hold anything */
        for (int i = 2; field && i < STAT_START_FIELD; i++)
                field = strchr(field + 1, ' ');
        return field ? strtoull(field, NULL, 10) : 0;
}

static void read_details(const char *process, struct identity *identity) {
        struct stat status;
        char path[64];

        identity->start_ticks = read_start_ticks(process);
        snprintf(path, sizeof(path), "/proc/%s/ns/pid", process);
        if (stat(path, &status) == 0)
                identity->pid_namespace = status.st_ino;
}

void sim_identify_self(void) {
        own = (struct identity){ 0 };
        read_pids("self", &own);
        read_details("self", &own);

        known_pid = (int32_t)sim_setting_number("PID", 0, INT32_MAX);
        made_up_pid = FIRST_IMPOSSIBLE_PID + (int32_t)(sim_new_id(0, 1) % FIRST_IMPOSSIBLE_PID);
        if (known_pid == 0 && own.pid_namespace == 0)
                known_pid = getpid();
        if (own.pid_namespace == KERNEL_INITIAL_PID_NAMESPACE ||
            (sim_state->initial_pid_namespace == 0 && !own.nested))
                sim_state->initial_pid_namespace = own.pid_namespace;
}

static struct sim_alias *find_alias(const struct identity *identity) {
        uint64_t n = min_u64(sim_state->n_aliases, ARRAY_SIZE(sim_state->aliases));

        for (size_t i = 0; i < n; i++) {
                struct sim_alias *alias = &sim_state->aliases[i];

                if (alias->inner_pid == identity->inner_pid &&
                    alias->start_ticks == identity->start_ticks &&
                    (alias->pid_namespace == 0 || alias->pid_namespace == identity->pid_namespace))
                        return alias;
        }
        return NULL;
}

int32_t sim_own_pid(void) {
        const struct sim_alias *alias;

        if (known_pid != 0)
                return known_pid;
        if (own.nested || own.pid_namespace == sim_state->initial_pid_namespace)
                return (int32_t)own.outer_pid;

        alias = find_alias(&own);
        if (!alias)
                return made_up_pid;
        known_pid = alias->pid;
        return known_pid;
}

uint64_t sim_own_start(void) {
        return own.start_ticks * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
}

uint64_t sim_now(void) {
        struct timespec now;

        clock_gettime(CLOCK_BOOTTIME, &now);
        return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

void sim_introduce(int32_t pid) {
        struct identity other = { 0 };
        const struct sim_alias *alias;
        char process[16];

        if (own.pid_namespace != sim_state->initial_pid_namespace)
                return;
        snprintf(process, sizeof(process), "%d", pid);
        read_pids(process, &other);
        if (!other.nested)
                return;
        read_details(process, &other);
        alias = find_alias(&other);
        if (alias && alias->pid == pid)
                return;

        sim_state->aliases[sim_state->n_aliases % ARRAY_SIZE(sim_state->aliases)] =
                (struct sim_alias){ .inner_pid = other.inner_pid,
                                    .start_ticks = other.start_ticks,
                                    .pid_namespace = other.pid_namespace,
                                    .pid = pid };
        sim_commit(&sim_state->n_aliases, sim_state->n_aliases + 1);
}
