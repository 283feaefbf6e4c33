/* SPDX-License-Identifier: MIT */

/* Tries the installed program on the handover, and then executes it. */

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "daemon/common/process.h"
#include "daemon/keeper/cards.h"
#include "daemon/keeper/handover.h"
#include "daemon/keeper/kinds.h"
#include "daemon/keeper/upgrade.h"

#define TRIAL_USEC (5 * USEC_PER_SEC)

static bool is_same_file(const struct stat *a, const struct stat *b) {
        return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool upgrade_is_available(const struct keeper *keeper) {
        struct stat running, installed;

        return keeper->program_path && fstat(keeper->program_fd, &running) == 0 &&
               stat(keeper->program_path, &installed) == 0 && !is_same_file(&running, &installed);
}

bool upgrade_may_start(struct keeper *keeper) {
        LIST_FOREACH (struct driver, driver, &keeper->drivers, link)
                if (driver->is_ending || driver->has_ended)
                        return false;
        return kept_devices_are_quiet(keeper) && kept_kinds_are_quiet(keeper);
}

/* No front end is being served, so this may wait. */
static int wait_for_trial(pid_t pid, struct error *error) {
        uint64_t deadline = now_usec() + TRIAL_USEC;
        siginfo_t info = {};
        char fate[64];

        while (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG) == 0 && info.si_pid == 0) {
                if (now_usec() >= deadline)
                        kill(pid, SIGKILL);
                usleep(USEC_PER_MSEC);
        }
        if (info.si_code == CLD_EXITED && info.si_status == 0)
                return 0;
        process_describe_exit(&info, fate, sizeof(fate));
        return fail(error, -ENOEXEC, "its trial run %s", fate);
}

/* A program that could not start, or is too old for the handover, would lose all memory. So it
 * first runs as a child, with the same arguments and one more. */
static int try_program(const struct keeper *keeper, struct error *error) {
        CLEANUP_FREE char **argv = NULL;
        size_t n = 0;
        pid_t pid;
        int r;

        while (keeper->argv[n])
                n++;
        argv = calloc(n + 2, sizeof(*argv));
        if (!argv)
                return fail_oom(error);
        memcpy(argv, keeper->argv, n * sizeof(*argv));
        argv[n] = UPGRADE_TRIAL_OPTION;
        r = posix_spawn(&pid, keeper->program_path, NULL, NULL, argv, environ);
        return r != 0 ? fail(error, -r, "it does not start: %m") : wait_for_trial(pid, error);
}

static int try_and_execute(struct keeper *keeper, struct error *error) {
        struct stat tried = {}, installed = {};
        int r;

        stat(keeper->program_path, &tried);
        r = try_program(keeper, error);
        if (r < 0)
                return r;
        if (stat(keeper->program_path, &installed) < 0 || !is_same_file(&tried, &installed))
                return fail(error, -EAGAIN, "it was replaced again meanwhile");

        handover_set_inherited(keeper, true);
        execv(keeper->program_path, keeper->argv);
        r = fail_errno(error, "it does not start: %m");
        handover_set_inherited(keeper, false);
        return r;
}

int upgrade_run(struct keeper *keeper, struct error *error) {
        CLEANUP_CLOSE int fd = handover_write(keeper, error);
        char number[sizeof("-2147483648")];
        int r;

        if (fd < 0)
                return fd;
        snprintf(number, sizeof(number), "%d", fd);
        if (fcntl(fd, F_SETFD, 0) < 0 || setenv(UPGRADE_HANDOVER_VARIABLE, number, 1) < 0)
                return fail_oom(error);
        r = try_and_execute(keeper, error);
        unsetenv(UPGRADE_HANDOVER_VARIABLE);
        return r;
}
