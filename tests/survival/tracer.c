/* SPDX-License-Identifier: MIT */
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "tests/survival/tracer.h"

#define SYSCALL_STOP 0x80

struct tracer tracer_seize(struct daemon *d) {
        int r = (int)ptrace(PTRACE_SEIZE, d->pid, NULL, PTRACE_O_TRACESYSGOOD);

        if (r < 0 && errno == EPERM && process_state(d->pid) != 'Z')
                test_skip("tracing a child is not allowed here");
        ASSERT_SYS(r);
        ASSERT_SYS(ptrace(PTRACE_INTERRUPT, d->pid, NULL, NULL));
        return (struct tracer){ .daemon = d, .call = UINT64_MAX };
}

/* Returns the wait status, or 0 if the daemon idles. */
static int wait_for_stop(const struct daemon *d, const struct child *client) {
        uint64_t deadline = now_usec() + PATIENCE_USEC;
        sigset_t sigchld;
        int status = 0;

        sigemptyset(&sigchld);
        sigaddset(&sigchld, SIGCHLD);
        ASSERT_SYS(sigprocmask(SIG_BLOCK, &sigchld, NULL));
        while (ASSERT_SYS(waitpid(d->pid, &status, WNOHANG)) == 0) {
                if (sigtimedwait(&sigchld, NULL, &(struct timespec){ .tv_nsec = 100000 }) < 0 &&
                    (!client || has_spoken(client)) && daemon_is_idle(d))
                        break;
                ASSERT(now_usec() < deadline, "the call hangs");
        }
        ASSERT_SYS(sigprocmask(SIG_UNBLOCK, &sigchld, NULL));
        return status;
}

bool tracer_advance(struct tracer *tracer, const struct child *client) {
        pid_t pid = tracer->daemon->pid;
        struct __ptrace_syscall_info info;
        int status;

        if (tracer->is_stopped)
                ASSERT_SYS(ptrace(PTRACE_SYSCALL, pid, NULL, NULL));
        status = wait_for_stop(tracer->daemon, client);
        tracer->is_stopped = status != 0;
        if (!tracer->is_stopped)
                return false;

        ASSERT(WIFSTOPPED(status) && (WSTOPSIG(status) & ~SYSCALL_STOP) == SIGTRAP,
               "the front end has the wait status %#x", status);
        ASSERT_SYS(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(info), &info));
        if (info.op == PTRACE_SYSCALL_INFO_ENTRY)
                tracer->call = info.entry.nr;
        return true;
}
