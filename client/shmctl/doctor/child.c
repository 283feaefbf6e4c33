/* SPDX-License-Identifier: MIT */

/* Forks, waits with a time limit, and collects the output; and finds a program to run that way. */

#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "client/shmctl/doctor/child.h"
#include "client/shmctl/memory.h"

#define TIME_LIMIT_SEC 15
#define EXIT_NOT_STARTED 127

struct command {
        const char *path;
        const char *const *argv;
        const struct credentials *as;
};

static int await_exit(pid_t pid, struct error *error) {
        uint64_t deadline = now_usec() + TIME_LIMIT_SEC * USEC_PER_SEC;
        int status;
        pid_t ended;

        while ((ended = waitpid(pid, &status, WNOHANG)) == 0) {
                if (now_usec() >= deadline) {
                        /* It is not waited for: inside a driver, it may never end. */
                        kill(pid, SIGKILL);
                        return fail(error, -ETIMEDOUT, "did not finish in %d s", TIME_LIMIT_SEC);
                }
                usleep(USEC_PER_MSEC);
        }
        if (ended < 0)
                return fail_errno(error, "cannot be waited for: %m");
        if (WIFSIGNALED(status))
                return fail(error, -ECANCELED, "ended with SIG%s",
                            sigabbrev_np(WTERMSIG(status)) ?: "?");
        return WEXITSTATUS(status);
}

int child_call(int (*function)(const void *), const void *userdata, struct child_output *ret,
               struct error *error) {
        CLEANUP_CLOSE int output = memfd_create("output", MFD_CLOEXEC);
        ssize_t length;
        pid_t pid;
        int r;

        fflush(stdout);
        pid = output < 0 ? -1 : fork();
        if (pid < 0)
                return fail_errno(error, "cannot be started: %m");
        if (pid == 0) {
                /* Another user's process gets no hold on the terminal. */
                setsid();
                prctl(PR_SET_PDEATHSIG, SIGKILL);
                dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
                dup2(output, STDOUT_FILENO);
                dup2(output, STDERR_FILENO);
                r = function(userdata);
                fflush(stdout);
                _exit(r);
        }

        r = await_exit(pid, error);
        length = pread(output, ret->text, sizeof(ret->text) - 1, 0);
        if (length > 0 && ret->text[length - 1] == '\n')
                length--;
        ret->text[length < 0 ? 0 : length] = '\0';
        return r;
}

static bool find_program(const char *name, char ret[PATH_MAX]) {
        char own[PATH_MAX];
        CLEANUP_FREE char *folders =
                xasprintf("%s:%s", realpath("/proc/self/exe", own) ? dirname(own) : "",
                          getenv("PATH") ?: "/usr/bin:/bin");

        for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));)
                if (folder[0] == '/' && snprintf(ret, PATH_MAX, "%s/%s", folder, name) < PATH_MAX &&
                    access(ret, X_OK) == 0)
                        return true;
        return false;
}

static bool become(const struct credentials *as) {
        return setgroups(as->n_groups, as->groups) == 0 &&
               setresgid(as->gid, as->gid, as->gid) == 0 &&
               setresuid(as->uid, as->uid, as->uid) == 0;
}

static int execute(const void *userdata) {
        const struct command *command = userdata;

        if (!command->as || geteuid() != 0 || command->as->uid == 0) {
                execv(command->path, (char *const *)command->argv);
        } else {
                /* That user may be unable to reach the program, and must not read root's
                 * environment. */
                int program = open(command->path, O_PATH | O_CLOEXEC);

                if (program >= 0 && become(command->as))
                        fexecve(program, (char *const *)command->argv, (char *[]){ NULL });
        }
        printf("%m");
        return EXIT_NOT_STARTED;
}

int child_run(const char *const argv[], const struct credentials *as, struct child_output *ret,
              struct error *error) {
        char path[PATH_MAX];
        int r;

        if (!find_program(argv[0], path))
                return fail(error, -ENOENT, "is not in $PATH");
        r = child_call(execute, &(struct command){ path, argv, as }, ret, error);
        return r == EXIT_NOT_STARTED ? fail(error, -ENOEXEC, "cannot be started: %s", ret->text)
                                     : r;
}
