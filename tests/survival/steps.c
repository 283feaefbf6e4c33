/* SPDX-License-Identifier: MIT */

/*
 * Kills the front end at every step of every kind of request. A step is the entry to a system call
 * or the return from it, as ptrace() shows them.
 *
 * By default only the calls count by which the front end deals with others, and compaction and
 * start-up are sampled. With SHMD_TEST_THOROUGH=1 every call counts.
 */

#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/survival/sweep.h"

struct tracer {
        struct daemon *daemon;
        uint64_t call; /* the system call that it was last seen in */
        bool is_stopped;
};

static void seize(struct tracer *tracer) {
        pid_t pid = tracer->daemon->pid;

        if (ptrace(PTRACE_SEIZE, pid, NULL, PTRACE_O_TRACESYSGOOD) < 0)
                test_skip(format("cannot trace the front end: %s", strerror(errno)));
        ASSERT_SYS(ptrace(PTRACE_INTERRUPT, pid, NULL, NULL));
}

/* Lets it run to its next step. False if it idles instead, and @client's call, if any, is over. */
static bool advance(struct tracer *tracer, struct child *client, const sigset_t *sigchld) {
        uint64_t deadline = now_usec() + PATIENCE_USEC;
        pid_t pid = tracer->daemon->pid;
        struct __ptrace_syscall_info info;
        int status = 0;

        if (tracer->is_stopped)
                ASSERT_SYS(ptrace(PTRACE_SYSCALL, pid, NULL, NULL));
        tracer->is_stopped = false;
        while (ASSERT_SYS(waitpid(pid, &status, WNOHANG)) == 0) {
                if (sigtimedwait(sigchld, NULL, &(struct timespec){ .tv_nsec = 100000 }) < 0 &&
                    (!client || sweep_call_is_over(client)) && daemon_is_idle(tracer->daemon))
                        return false;
                ASSERT(now_usec() < deadline, "the call hangs");
        }
        ASSERT(WIFSTOPPED(status) && (WSTOPSIG(status) & ~0x80) == SIGTRAP,
               "the front end has the wait status %#x", status);

        tracer->is_stopped = true;
        ASSERT_SYS(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(info), &info));
        if (info.op == PTRACE_SYSCALL_INFO_ENTRY)
                tracer->call = info.entry.nr;
        return true;
}

static bool counts(uint64_t call) {
        return is_thorough() || call == SYS_sendmsg || call == SYS_recvmsg ||
               call == SYS_recvfrom || call == SYS_accept4 || call == SYS_shutdown ||
               call == SYS_ftruncate;
}

static bool run_to_step(struct daemon *d, struct child *client, enum moment moment, uint64_t step,
                        const sigset_t *sigchld) {
        struct tracer tracer = { .daemon = d, .call = UINT64_MAX };
        bool has_begun = moment != FROM_COMPACTION;

        seize(&tracer);
        if (moment == FROM_START) {
                ASSERT_SYS(kill(d->keeper_pid, SIGCONT));
        } else {
                while (advance(&tracer, NULL, sigchld))
                        continue;
                sweep_go(client);
        }

        while (advance(&tracer, client, sigchld)) {
                has_begun |= tracer.call == SYS_memfd_create;
                if (has_begun && counts(tracer.call) && step-- == 0)
                        return true;
        }
        ASSERT(has_begun, "the saved state was not compacted");
        return false;
}

static bool kill_at_step(struct daemon *d, struct child *client, enum moment moment,
                         uint64_t step) {
        sigset_t sigchld;
        bool hit;

        if (moment == FROM_START) {
                /* The new one gets no further than its greeting until the keeper goes on. */
                ASSERT_EQ(daemon_end_front(d, SIGKILL), 128 + SIGKILL);
                freeze(d->keeper_pid);
                sweep_go(client);
                spawn_front(d);
                wait_until_asleep(d->pid);
        }

        sigemptyset(&sigchld);
        sigaddset(&sigchld, SIGCHLD);
        ASSERT_SYS(sigprocmask(SIG_BLOCK, &sigchld, NULL));
        hit = run_to_step(d, client, moment, step, &sigchld);
        ASSERT_SYS(sigprocmask(SIG_UNBLOCK, &sigchld, NULL));
        daemon_restart(d, SIGKILL);
        return hit;
}

TEST(front_end_is_killed_at_every_step, .n_loops = N_DEVICES, .timeout_sec = 3600) {
        struct daemon *d = daemon_start(daemon_for_device(_i, ""));
        uint64_t n_kills;

        n_kills = sweep(
                d, &(struct hazard){ kill_at_step,
                                     .strides = { [FROM_COMPACTION] = 29, [FROM_START] = 3 } });
        printf("Killed the front end at %" PRIu64 " steps on %s.\n", n_kills,
               d->options.model ?: "host");
        ASSERT(n_kills > 0, "the front end was never killed");
        ASSERT(!*daemon_log(d), "shmd has complained");
}
