/* SPDX-License-Identifier: MIT */

/* Starts shmctl load-configured, and starts it again with a growing delay. */

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "daemon/common/log.h"
#include "daemon/front/loader.h"

#define PROGRAM "shmctl"
#define DELAY_MAX_USEC (64 * USEC_PER_SEC)

/* The one that was installed with this program, or else the one in $PATH. */
static const char *find_program(char path[PATH_MAX]) {
        ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - sizeof(PROGRAM));
        char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;

        if (!slash)
                return PROGRAM;
        memcpy(slash + 1, PROGRAM, sizeof(PROGRAM));
        return access(path, X_OK) == 0 ? path : PROGRAM;
}

static pid_t spawn(const char *address) {
        char path[PATH_MAX];
        const char *program = find_program(path);
        pid_t parent = getpid(), pid = fork();
        sigset_t none;

        if (pid != 0)
                return pid;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
                execlp(program, PROGRAM, "load-configured", "--socket", address, (char *)NULL);
        _exit(EXIT_FAILURE);
}

void loader_stop(struct loader *loader) {
        if (loader->exit)
                syscall(SYS_pidfd_send_signal, sd_event_source_get_io_fd(loader->exit), SIGKILL,
                        NULL, 0);
        loader->exit = sd_event_source_disable_unref(loader->exit);
        if (loader->pid > 0)
                waitpid(loader->pid, NULL, WNOHANG);
        loader->pid = 0;
}

static void note_end(struct loader *loader) {
        if (now_usec() > loader->next_start + 2 * DELAY_MAX_USEC)
                loader->delay = 0;
        if (loader->delay == 0)
                log_message(LOG_ERR, MESSAGE_SET_NOT_LOADED,
                            "The loader, \"" PROGRAM
                            " load-configured\", has ended or could not be "
                            "run, and is tried again. It must be beside shmd or in $PATH.");
        loader_stop(loader);
        loader->delay = min_u64(2 * loader->delay ?: USEC_PER_SEC, DELAY_MAX_USEC);
        loader->next_start = now_usec() + loader->delay;
}

static int on_exit_of(sd_event_source *source, int fd, uint32_t events, void *loader) {
        note_end(loader);
        return 0;
}

static int watch(struct loader *loader, sd_event *event) {
        CLEANUP_CLOSE int fd = (int)syscall(SYS_pidfd_open, loader->pid, 0);
        int r = fd < 0 ? negative_errno()
                       : sd_event_add_io(event, &loader->exit, fd, EPOLLIN, on_exit_of, loader);

        if (r >= 0 && sd_event_source_set_io_fd_own(loader->exit, true) >= 0)
                take_fd(&fd);
        if (r < 0 && r != -ESRCH)
                kill(loader->pid, SIGKILL);
        return r;
}

uint64_t loader_keep_running(struct loader *loader, sd_event *event, const char *address) {
        if (loader->pid == 0 && now_usec() >= loader->next_start) {
                loader->pid = spawn(address);
                if (loader->pid < 0 || watch(loader, event) < 0)
                        note_end(loader);
        }
        return loader->pid == 0 ? loader->next_start : NEVER;
}
