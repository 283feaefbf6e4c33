/* SPDX-License-Identifier: MIT */

/* Sets up the process's limits, signals and event loop. */

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "base/socket.h"
#include "daemon/common/process.h"

void process_prepare(void) {
        struct rlimit limit;
        sigset_t signals;

        if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
                limit.rlim_cur = limit.rlim_max;
                setrlimit(RLIMIT_NOFILE, &limit);
        }

        signal(SIGPIPE, SIG_IGN);
        signal(SIGXFSZ, SIG_IGN); /* RLIMIT_FSIZE applies to memfds */
        sigemptyset(&signals);
        sigaddset(&signals, SIGTERM);
        sigaddset(&signals, SIGINT);
        sigaddset(&signals, SIGHUP);
        sigprocmask(SIG_BLOCK, &signals, NULL);
}

uint64_t process_fd_limit(void) {
        struct rlimit limit;

        return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 1024;
}

int process_fail_fd_limit(struct error *error) {
        return fail(error, -EMFILE,
                    "shmd has reached RLIMIT_NOFILE (%" PRIu64 "): raise LimitNOFILE=",
                    process_fd_limit());
}

int process_fail(struct error *error, int code, const char *doing) {
        return code == -EMFILE ? process_fail_fd_limit(error)
                               : fail(error, code, "shmd %s: %m", doing);
}

void process_describe_exit(const siginfo_t *info, char *text, size_t size) {
        if (info->si_code == CLD_EXITED)
                snprintf(text, size, "exited with status %d", info->si_status);
        else
                snprintf(text, size, "was killed by SIG%s", sigabbrev_np(info->si_status) ?: "NAL");
}

void process_notify(const char *message) {
        const char *name = getenv("NOTIFY_SOCKET");
        struct socket_address address;
        CLEANUP_CLOSE int fd = -1;
        struct error ignored;

        if (!name || socket_address_parse(name, &address, &ignored) < 0)
                return;
        fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd >= 0)
                sendto(fd, message, strlen(message), MSG_NOSIGNAL, (struct sockaddr *)&address.un,
                       address.length);
}

static int add_exit_signal(sd_event *event, int number) {
        sd_event_source *source;
        int r;

        r = sd_event_add_signal(event, &source, number, NULL, NULL);
        if (r < 0)
                return r;
        /* A signal to the whole group is seen before the other process's exit is. */
        r = sd_event_source_set_priority(source, SD_EVENT_PRIORITY_IMPORTANT);
        if (r >= 0)
                r = sd_event_source_set_floating(source, true);
        sd_event_source_unref(source);
        return r;
}

int process_event_new(bool interruptible, sd_event **ret, struct error *error) {
        CLEANUP(sd_event_unrefp) sd_event *event = NULL;
        int r;

        r = sd_event_new(&event);
        if (r >= 0)
                r = add_exit_signal(event, SIGTERM);
        if (r >= 0 && interruptible)
                r = add_exit_signal(event, SIGINT);
        if (r < 0)
                return fail(error, r, "cannot set up the event loop: %m");
        *ret = TAKE(event);
        return 0;
}
