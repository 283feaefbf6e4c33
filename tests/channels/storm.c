/* SPDX-License-Identifier: MIT */

/*
 * Kills senders, each kind of receiver and the front end at random, while frames flow as fast as
 * they can. $SHMD_TEST_KILLS says how often, and $SHMD_TEST_SEED picks the victims and the moments,
 * though not how the processes interleave.
 */

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "tests/channels/storm.h"
#include "tests/survival/rig.h"

#define N_ROLES 8
#define FRONT_END N_ROLES
#define STEPS_MAX 1500
#define STEPPING_USEC_MAX (30 * USEC_PER_MSEC)

struct storm {
        struct daemon *daemon;
        uint64_t random;
        _Atomic enum phase phase;
        struct role roles[N_ROLES];
        struct child *children[N_ROLES];
        uint64_t n_kills[N_ROLES + 1];
        struct record records[2];
};

static struct storm *storm_new(struct daemon *d) {
        struct storm *s = mmap(NULL, sizeof(*s), PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        struct record *mixed = &s->records[0], *single = &s->records[1];
        const struct role roles[N_ROLES] = {
                { "sender", mixed, .flags = SHMC_SEND },
                { "sleeping receiver", mixed, .flags = 0 },
                { "polling receiver", mixed, .polls = true },
                { "sleeping member", mixed, SHMC_SHARED, .is_taker = true },
                { "polling member", mixed, SHMC_SHARED, .is_taker = true, .polls = true },
                { "latest receiver", mixed, .flags = SHMC_LATEST },
                { "polling sender", single, SHMC_SEND, .polls = true },
                { "only receiver", single, .is_taker = true },
        };

        ASSERT(s != MAP_FAILED, "out of memory");
        s->daemon = d;
        s->random = test_seed(7);
        mixed->name = "mixed";
        mixed->n_slots = 12;
        mixed->n_kept = 1;
        single->name = "single";
        single->n_slots = 3;
        memcpy(s->roles, roles, sizeof(roles));
        return s;
}

static void start_whoever_is_dead(struct storm *s) {
        daemon_start(s->daemon);
        for (size_t i = 0; i < N_ROLES; i++) {
                struct role *role = &s->roles[i];

                if (s->children[i])
                        continue;
                role->phase = &s->phase;
                role->seed = random_below(&s->random, UINT64_MAX);
                s->children[i] = child_start(play_role, role);
        }
}

static bool has_passed(struct storm *s, size_t index, uint64_t number) {
        for (size_t i = 0; i < N_ROLES; i++)
                ASSERT(!has_exited(s->children[i]->pid), "the %s has ended", s->roles[i].name);
        return s->roles[index].newest > number;
}

/* Until every end has had a frame that is not sent yet. */
static void wait_for_flow(struct storm *s) {
        uint64_t numbers[N_ROLES], start = now_usec();

        for (size_t i = 0; i < N_ROLES; i++)
                numbers[i] = s->roles[i].record->n_begun;
        for (size_t i = 0; i < N_ROLES; i++)
                while (!has_passed(s, i, numbers[i]))
                        ASSERT(wait_a_little(start), "the %s is stuck after frame %" PRIu64 ": %s",
                               s->roles[i].name, (uint64_t)s->roles[i].newest,
                               RUN(build_path("client/shmctl/shmctl"), "channels").output);
}

/* Frames are rightly lost with a channel's last end, and with the last member of a pool. */
static bool may_die(const struct storm *s, size_t index) {
        const struct role *victim = &s->roles[index];

        for (const struct role *other = s->roles; other < s->roles + N_ROLES; other++)
                if (other != victim && other->record == victim->record && other->is_open &&
                    (victim->flags != SHMC_SHARED || other->flags == SHMC_SHARED))
                        return s->children[index];
        return false;
}

static void interrupt(int number) {
}

/* A signal alone nearly always finds its victim asleep. This leaves it at any instruction, unless
 * it sleeps on, or ptrace() is not permitted. */
static void step_through(pid_t pid, uint64_t n_steps) {
        struct timeval limit = { .tv_usec = STEPPING_USEC_MAX };
        siginfo_t info;

        if (ptrace(PTRACE_SEIZE, pid, 0, 0) < 0)
                return;
        ASSERT_SYS(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupt }, NULL));
        ASSERT_SYS(setitimer(ITIMER_REAL, &(struct itimerval){ limit, limit }, NULL));
        ptrace(PTRACE_INTERRUPT, pid, 0, 0);
        while (waitid(P_PID, (id_t)pid, &info, WSTOPPED) == 0 && n_steps-- > 0)
                ptrace(PTRACE_SINGLESTEP, pid, 0, 0);
        ASSERT_SYS(setitimer(ITIMER_REAL, &(struct itimerval){}, NULL));
}

static void kill_role(struct storm *s, size_t index) {
        uint64_t choice = random_below(&s->random, 8);
        struct child *child = s->children[index];
        struct role *role = &s->roles[index];

        /* Then it dies in its close, or after it. */
        role->must_close = choice % 4 == 0;
        if (choice < 6)
                step_through(child->pid, random_below(&s->random, STEPS_MAX));
        else
                usleep((useconds_t)random_below(&s->random, 2 * USEC_PER_MSEC));
        ASSERT_SYS(kill(child->pid, SIGKILL));
        ASSERT_SYS(waitid(P_PID, (id_t)child->pid, &(siginfo_t){}, WEXITED | WNOWAIT));
        child_kill(child);
        close(child->fd);
        s->children[index] = NULL;
        role->is_open = role->must_close = false;
        role->record->n_takers_killed += role->is_taker;
}

/* Up to three die together. Returns how many did. */
static uint64_t kill_some(struct storm *s) {
        uint64_t n_killed = 0;

        for (uint64_t n = 1 + random_below(&s->random, 3); n > 0; n--) {
                size_t index = min_u64(random_below(&s->random, N_ROLES + 2), FRONT_END);

                if (index == FRONT_END && s->daemon->pid != 0)
                        ASSERT_EQ(daemon_end_front(s->daemon, SIGKILL), 128 + SIGKILL);
                else if (index != FRONT_END && may_die(s, index))
                        kill_role(s, index);
                else
                        continue;
                s->n_kills[index]++;
                n_killed++;
        }
        return n_killed;
}

/* A taker can die with one frame that it has received and not yet recorded. */
static void verify_takings(const struct record *record) {
        uint64_t n_missing = 0;

        for (uint64_t n = 1; n <= record->n_sent; n++)
                n_missing +=
                        !frame_set_has(record->taken, n) && !frame_set_has(record->doubtful, n);
        ASSERT(n_missing <= record->n_takers_killed,
               "%" PRIu64 " frames of %s are lost, after %" PRIu64 " kills of those who take them",
               n_missing, record->name, (uint64_t)record->n_takers_killed);
}

static void report(const struct storm *s) {
        printf("During %" PRIu64 " frames on %s, killed",
               s->records[0].n_sent + s->records[1].n_sent, s->daemon->options.model ?: "host");
        for (size_t i = 0; i < N_ROLES; i++)
                printf(" the %s %" PRIu64 " times,", s->roles[i].name, s->n_kills[i]);
        printf(" and the front end %" PRIu64 " times.\n", s->n_kills[FRONT_END]);
}

TEST(ends_and_the_front_end_are_killed_under_load, .n_loops = N_DEVICES, .timeout_sec = 3600) {
        struct storm *s = storm_new(daemon_for_device(_i, "[Heap " STORM_HEAP "]\n"));
        uint64_t n_wanted = setting("SHMD_TEST_KILLS", 100);
        shmc *c;

        start_whoever_is_dead(s);
        for (size_t i = 0; i < N_ROLES; i++)
                WAIT_UNTIL(s->roles[i].is_open);
        s->phase = PHASE_RUNNING;

        for (uint64_t n_kills = 0; n_kills < n_wanted;) {
                /* Otherwise the next kills find some in their opens. */
                if (random_below(&s->random, 4) != 0)
                        wait_for_flow(s);
                n_kills += kill_some(s);
                start_whoever_is_dead(s);
        }

        wait_for_flow(s);
        s->phase = PHASE_LETTING_GO;
        wait_for_flow(s);
        s->phase = PHASE_CLOSING;
        for (size_t i = 0; i < N_ROLES; i++)
                WAIT_UNTIL(has_passed(s, i, 0) && !s->roles[i].is_open);
        for (size_t i = 0; i < ARRAY_SIZE(s->records); i++)
                verify_takings(&s->records[i]);

        c = CONNECT();
        assert_nothing_is_left(s->daemon, c, 1 + N_ROLES);
        ASSERT(!*daemon_log(s->daemon), "shmd has complained");
        shmc_disconnect(c);
        report(s);
}
