/* SPDX-License-Identifier: MIT */

/* What a frame and an idle channel must not cost. */

#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/channels.h"
#include "tests/support/harness.h"

#define N_FRAMES 5000

static const uint64_t kinds[] = { 0, SHMC_SHARED, SHMC_LATEST };

/* The program is linked with --wrap for these, so the library's calls come here. */
static _Thread_local uint64_t n_allocations;

#define COUNT_CALLS(type, name, parameters, arguments) \
        type __real_##name parameters;                 \
        type __wrap_##name parameters;                 \
        type __wrap_##name parameters {                \
                n_allocations++;                       \
                return __real_##name arguments;        \
        }
/* NOLINTBEGIN */
COUNT_CALLS(void *, malloc, (size_t size), (size))
COUNT_CALLS(void *, calloc, (size_t n, size_t size), (n, size))
COUNT_CALLS(void *, realloc, (void *old, size_t size), (old, size))
COUNT_CALLS(void *, reallocarray, (void *old, size_t n, size_t size), (old, n, size))
COUNT_CALLS(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNT_CALLS(char *, strdup, (const char *text), (text))
/* NOLINTEND */

/* Any system call but the exit now ends the process with SIGSYS. */
static void forbid_system_calls(void) {
        struct sock_filter rules[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        };

        ASSERT_SYS(prctl(PR_SET_DUMPABLE, 0));
        ASSERT_SYS(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
        ASSERT_SYS(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                         &(struct sock_fprog){ ARRAY_SIZE(rules), rules }));
}

static bool pass_frame(shmc_channel *sender, shmc_channel *const receivers[], uint64_t sequence) {
        struct shmc_frame *f;

        if (shmc_channel_acquire(sender, SHMC_FOREVER, &f) < 0)
                return false;
        f->meta_size = SHMC_FRAME_META_MAX;
        if (shmc_frame_send(f) < 0)
                return false;
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                if (shmc_channel_receive(receivers[i], USEC_PER_SEC, &f) < 0 ||
                    f->sequence != sequence)
                        return false;
                shmc_frame_release(f);
                /* So does a receiver that spins. */
                if (shmc_channel_receive(receivers[i], 0, &f) != -EAGAIN)
                        return false;
        }
        return true;
}

static void pass_frames(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND), *receivers[ARRAY_SIZE(kinds)];
        uint64_t sequence = 1;

        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                receivers[i] = open_end(c, NULL, kinds[i]);
        ASSERT(n_allocations > 0, "the library's allocations are not counted");

        /* One that has slept is forgotten again. The first frame finds the receivers. */
        ASSERT_NO_FRAME(shmc_channel_receive, receivers[0], USEC_PER_MSEC, -EAGAIN);
        ASSERT(pass_frame(sender, receivers, sequence++), "%s", shmc_last_error());

        n_allocations = 0;
        forbid_system_calls();
        while (sequence <= N_FRAMES && pass_frame(sender, receivers, sequence))
                sequence++;
        syscall(SYS_exit_group, sequence <= N_FRAMES ? 1 : n_allocations > 0 ? 2 : 0);
}

TEST(a_frame_costs_no_system_call_and_no_allocation) {
        int status;

        DAEMON_START();
        status = child_wait(child_start(pass_frames, NULL));
        ASSERT(status != 128 + SIGSYS, "there was a system call");
        ASSERT(status != 2, "there was an allocation");
        ASSERT_EQ(status, 0);
}

static void poll_for_ever(struct child *parent, void *argument) {
        shmc_channel *receiver;

        hear(parent);
        receiver = open_end(CONNECT(), NULL, SHMC_LATEST);
        for (;;) {
                struct shmc_frame *f = NULL;

                if (shmc_channel_receive(receiver, 0, &f) >= 0)
                        tell_number(parent, seed_of(f));
                shmc_frame_release(f);
                poll(&(struct pollfd){ shmc_channel_get_fd(receiver), .events = POLLIN }, 1, -1);
        }
}

/* How often its threads have been taken off a processor. */
static uint64_t count_switches(pid_t pid) {
        CLEANUP(globfree) glob_t threads = {};
        uint64_t n = 0;

        ASSERT_EQ(glob(format("/proc/%d/task/*/status", pid), 0, NULL, &threads), 0);
        for (size_t i = 0; i < threads.gl_pathc; i++)
                for (const char *at = read_file(threads.gl_pathv[i]);
                     (at = strstr(at, "ctxt_switches:"));)
                        n += strtoull(at += strlen("ctxt_switches:"), NULL, 10);
        return n;
}

/* Only time can show that nothing happens. */
static bool stay_asleep(const pid_t pids[], size_t n_pids) {
        uint64_t n = 0;

        for (size_t i = 0; i < n_pids; i++)
                n -= count_switches(pids[i]);
        usleep(1200 * USEC_PER_MSEC);
        for (size_t i = 0; i < n_pids; i++)
                n += count_switches(pids[i]) + (process_state(pids[i]) != 'S');
        return n == 0;
}

TEST(an_idle_channel_wakes_nobody) {
        struct daemon *d = DAEMON_START(.split = true);
        struct child *sender = remote_start(NULL), *sleeper = remote_start(NULL);
        struct child *poller = child_start(poll_for_ever, NULL);
        const pid_t pids[] = { sender->pid, sleeper->pid, poller->pid, d->pid, d->keeper_pid };

        ASSERT_EQ(remote_do(sender, ORDER_OPEN, SHMC_SEND), 0);
        ASSERT_EQ(remote_do(sleeper, ORDER_OPEN, 0), 0);
        tell(poller, "go");
        for (uint64_t seed = 1; seed <= N_SLOTS; seed++) {
                ASSERT_EQ(remote_do(sender, ORDER_SEND, seed), 0);
                ASSERT_EQ(remote_do(sleeper, ORDER_RECEIVE, 0), seed);
                ASSERT_EQ(hear_number(poller), seed);
        }
        remote_begin(sender, ORDER_SEND, 99);
        remote_begin(sleeper, ORDER_RECEIVE, 0);
        WAIT_UNTIL(stay_asleep(pids, ARRAY_SIZE(pids)));
}
