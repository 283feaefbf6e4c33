/* SPDX-License-Identifier: MIT */

/* Whether the keeper runs. Nothing here connects to it: that could take a front end's place. */

#include <string.h>

#include "client/shmctl/doctor/checks.h"

#define SYSTEM_KEEPER_SOCKET "/run/shmd-keeper/keeper.sock"

static bool listens_on(const struct process *process, const void *path) {
        char socket[PATH_MAX];

        return process_has_option(process->pid, "--keeper", NULL) &&
               process_has_option(process->pid, "--socket", socket) && strcmp(socket, path) == 0;
}

static bool is_child_of(const struct process *process, const void *parent) {
        return process->parent == ((const struct process *)parent)->pid;
}

/* @path is where the front end attaches, or empty. */
static void identify_keeper(struct examination *exam, const char *path) {
        if (exam->shares_pids)
                process_read_shmd((pid_t)exam->status.keeper_pid, &exam->keeper);
        else if (*path)
                process_find_shmd(listens_on, path, &exam->keeper);
        else if (exam->front.pid)
                process_find_shmd(is_child_of, &exam->front, &exam->keeper);
}

void check_keeper(struct examination *exam) {
        const struct process *keeper = &exam->keeper;
        char path[PATH_MAX] = "";

        if (exam->front.pid)
                process_has_option(exam->front.pid, "--attach", path);
        else if (exam->uses_units && exam->self.pid)
                text_copy(path, sizeof(path), SYSTEM_KEEPER_SOCKET);
        identify_keeper(exam, path);

        if (keeper->is_stopped)
                report_failure(exam, SENTENCE("pid %d was stopped by a signal", keeper->pid),
                               "kill -CONT %d", keeper->pid);
        else if (*exam->keeper_problem)
                report_warning(exam, "the keeper is old", "%s", exam->keeper_problem);
        else if (keeper->pid && *path)
                report_ok(exam, "pid %d holds the memory, and outlives the front end", keeper->pid);
        else if (keeper->pid)
                report_ok(exam, "pid %d holds the memory, and ends with the front end",
                          keeper->pid);
        else if (exam->connection)
                report_unchecked(exam, "the front end has one, which cannot be seen from here");
        else if (exam->front.pid && *path)
                report_failure(
                        exam,
                        SENTENCE("the front end waits for a keeper on %s, and none runs", path),
                        "shmd --keeper --socket=%s", path);
        else
                report_unchecked(exam, "none is seen, and there is no daemon to ask");
}
