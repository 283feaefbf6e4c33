/* SPDX-License-Identifier: MIT */

/*
 * Kills the front end at every step of every kind of request. A step is the entry to a system call
 * or the return from it, as ptrace() shows them.
 *
 * By default only the calls count by which the front end deals with others, on the simulator only
 * the entries to them, and compaction and start-up are sampled. With SHMD_TEST_THOROUGH=1 every
 * step counts. $SHMD_TEST_SCENARIO picks one scenario, and $SHMD_TEST_MODEL the simulated card.
 */

#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "tests/survival/sweep.h"
#include "tests/survival/tracer.h"

static bool counts(uint64_t call) {
        return is_thorough() || call == SYS_sendmsg || call == SYS_recvmsg ||
               call == SYS_recvfrom || call == SYS_accept4 || call == SYS_shutdown ||
               call == SYS_ftruncate;
}

static bool run_to_step(struct daemon *d, struct child *client, enum moment moment, uint64_t step) {
        struct tracer tracer = tracer_seize(d);
        bool has_begun = moment != FROM_COMPACTION;

        if (moment == FROM_START) {
                ASSERT_SYS(kill(d->keeper_pid, SIGCONT));
        } else {
                while (tracer_advance(&tracer, NULL))
                        continue;
                sweep_go(client);
        }

        while (tracer_advance(&tracer, client)) {
                has_begun |= tracer.call == SYS_memfd_create;
                if (has_begun && counts(tracer.call) && step-- == 0)
                        return true;
        }
        ASSERT(has_begun, "the saved state was not compacted");
        return false;
}

static bool kill_at_step(struct daemon *d, struct child *client, enum moment moment,
                         uint64_t step) {
        bool hit;

        if (moment == FROM_START) {
                /* The new one gets no further than its greeting until the keeper goes on. */
                ASSERT_EQ(daemon_end_front(d, SIGKILL), 128 + SIGKILL);
                freeze(d->keeper_pid);
                sweep_go(client);
                spawn_front(d);
                wait_until_asleep(d->pid);
        }

        hit = run_to_step(d, client, moment, step);
        daemon_restart(d, SIGKILL);
        return hit;
}

TEST(front_end_is_killed_at_every_step, .n_loops = N_DEVICES, .timeout_sec = 3600) {
        struct daemon *d = daemon_start(daemon_for_device(_i, ""));
        uint64_t n_kills;

        n_kills = sweep(d, &(struct hazard){ kill_at_step, .strides = { [FROM_REQUEST] = _i ? 2 : 1,
                                                                        [FROM_COMPACTION] = 29,
                                                                        [FROM_START] = 3 } });
        printf("Killed the front end at %" PRIu64 " steps on %s.\n", n_kills,
               d->options.model ?: "host");
        ASSERT(n_kills > 0, "the front end was never killed");
        ASSERT(!*daemon_log(d), "shmd has complained");
}
