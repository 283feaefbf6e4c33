/* SPDX-License-Identifier: MIT */

/*
 * Has each allocation fail in turn, in either role: shmd's own, and those of libsystemd and
 * the C library. A call may be refused for it, but then must have changed nothing.
 *
 * Unless SHMD_TEST_THOROUGH=1, start-up and compaction are sampled, and so are the keeper on host
 * and the front end on the simulator.
 *
 * Owners are given as numbers, because looking up a name without memory crashes glibc 2.36.
 */

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "tests/survival/failing-malloc.h"
#include "tests/survival/sweep.h"

enum role {
        FRONT,
        KEEPER,
        N_ROLES
};

static struct malloc_control *controls[N_ROLES];
static const char *const *environments[N_ROLES];
static enum role victim;

static void make_control(enum role role) {
        const char *path = format("%s/malloc-%d", test_folder(), role);
        CLEANUP_CLOSE int fd = ASSERT_SYS(open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600));
        const char **environment = test_alloc(2 * sizeof(*environment));

        ASSERT_SYS(ftruncate(fd, sizeof(**controls)));
        controls[role] = mmap(NULL, sizeof(**controls), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        ASSERT(controls[role] != MAP_FAILED, "out of memory");
        environment[0] = format(MALLOC_CONTROL_VARIABLE "=%s", path);
        environments[role] = environment;
}

static int try_start_failing_keeper(struct daemon *d) {
        int status;

        d->options.environment = environments[KEEPER];
        status = try_start_keeper(d);
        d->options.environment = environments[FRONT];
        return status;
}

static struct daemon *failing_daemon(int device, const char *config) {
        struct daemon *d = daemon_for_device(device, config);

        d->program = build_path("tests/survival/shmd-failing");
        make_control(FRONT);
        make_control(KEEPER);
        return d;
}

static void arm(uint64_t step) {
        controls[victim]->countdown = (int64_t)step + 1;
}

/* Returns whether an allocation has failed. */
static bool disarm(void) {
        return atomic_exchange(&controls[victim]->countdown, 0) <= 0;
}

/* The front end can afford to give up, as long as it says so. The keeper cannot. */
static void assert_gave_up(const struct daemon *d, int status) {
        ASSERT(status == 1, "shmd ended with status %d", status);
        ASSERT(controls[victim]->countdown <= 0, "shmd ended although it had all its memory");
        ASSERT(*daemon_log(d), "shmd ended without a word");
        ASSERT(!strstr(daemon_log(d), "Sanitizer"), "a sanitizer has reported on shmd");
        write_file(d->log_path, "");
}

static bool is_quiet(struct daemon *d, struct child *client) {
        ASSERT(!has_exited(d->keeper_pid), "the keeper has ended");
        if (has_exited(d->pid)) {
                note("the front end gave up: %s", daemon_log(d));
                assert_gave_up(d, daemon_end_front(d, 0));
                daemon_start(d);
        }
        return has_spoken(client) && daemon_is_idle(d);
}

static bool fail_at_step(struct daemon *d, struct child *client, enum moment moment,
                         uint64_t step) {
        int status;

        if (moment == FROM_START)
                ASSERT_EQ(daemon_end_front(d, SIGTERM), 0);
        else
                WAIT_UNTIL(daemon_is_idle(d));
        controls[FRONT]->awaits_memfd = moment == FROM_COMPACTION;
        arm(step);
        sweep_go(client);
        status = moment == FROM_START ? daemon_try_start(d) : 0;
        if (status != 0) {
                assert_gave_up(d, status);
                daemon_start(d);
        }
        WAIT_UNTIL(is_quiet(d, client));
        return disarm();
}

static int64_t count_blocks(void) {
        return controls[FRONT]->n_blocks + controls[KEEPER]->n_blocks;
}

TEST(each_allocation_fails_in_turn, .n_loops = N_ROLES * N_DEVICES, .timeout_sec = 3600) {
        struct daemon *d = failing_daemon(_i / N_ROLES, "");
        uint64_t n_failures, stride = _i % N_ROLES == _i / N_ROLES ? 1 : 9;

        victim = _i % N_ROLES;
        ASSERT_EQ(try_start_failing_keeper(d), 0);
        daemon_start(d);
        n_failures = sweep(d, &(struct hazard){ fail_at_step,
                                                controls[FRONT]->is_counting ? count_blocks : NULL,
                                                .may_refuse = true,
                                                .strides = { [FROM_REQUEST] = stride,
                                                             [FROM_COMPACTION] = 151,
                                                             [FROM_START] = 23 * stride } });
        printf("Made %" PRIu64 " allocations fail in the %s on %s.\n", n_failures,
               victim == FRONT ? "front end" : "keeper", d->options.model ?: "host");
        ASSERT(!strstr(daemon_log(d), "is gone, and"), "the keeper was reported dead");
        ASSERT(n_failures > 0, "no allocation has failed");
}

/* With no saved state yet. */
TEST(each_allocation_of_a_first_start_fails_in_turn, .n_loops = N_ROLES, .timeout_sec = 600) {
        struct daemon *d = failing_daemon(0, "[Device ascend]\nRoute=auto\nDeviceNode=/dev/null\n"
                                             "[Heap h]\nMode=0660\nOwner=4711\n");
        uint64_t step = 0;

        victim = _i;
        for (bool hit = true; hit; step += is_thorough() ? 1 : 7) {
                shmc *c = NULL;
                int status;

                note("first start, step %" PRIu64, step);
                arm(step);
                status = try_start_failing_keeper(d) ?: daemon_try_start(d);
                if (status != 0)
                        assert_gave_up(d, status);
                else
                        WAIT_UNTIL(has_exited(d->pid) || daemon_is_idle(d));
                hit = disarm();

                if (d->keeper_pid == 0)
                        ASSERT_EQ(try_start_failing_keeper(d), 0);
                c = daemon_connect(daemon_start(d));
                shmc_release(ALLOC(c, 100, .heap = "h"));
                ASSERT_EQ(heap_info(c, "h").mode, 0660);
                shmc_disconnect(c);
                daemon_stop(d);
        }
        ck_assert_uint_gt(step, 10);
}
