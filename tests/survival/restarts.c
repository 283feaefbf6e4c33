/* SPDX-License-Identifier: MIT */

/* What clients can count on while the front end is down, and when it comes back. */

#include <signal.h>
#include <sys/stat.h>

#include "tests/survival/ledger.h"
#include "tests/survival/rig.h"

#define HEAP "kept"
#define SHORT_USEC (150 * USEC_PER_MSEC)

static struct daemon *start_with_heap(int i) {
        return daemon_start(daemon_for_device(i, "[Heap " HEAP "]\nMaxSize=1G\n"
                                                 "[Heap small]\nMaxSize=2M\n"));
}

static struct ledger *busy_ledger(void) {
        struct ledger *l = ledger_new(HEAP, "busy", test_seed(2));

        for (int i = 0; i < 120; i++)
                ASSERT_OK(ledger_act_at_random(l));
        ledger_verify(l);
        return l;
}

static void idle_then_verify(struct child *parent, void *argument) {
        struct ledger *l = busy_ledger();

        meet(parent);
        hear(parent);
        ledger_verify(l);
}

/* Idle in the first loops, and stopped in the others. */
TEST(silent_client_keeps_its_buffers, .n_loops = 2 * N_DEVICES) {
        struct daemon *d = start_with_heap(_i % N_DEVICES);
        struct child *child = child_start(idle_then_verify, NULL);
        struct shmc_heap_info before;
        shmc *c = CONNECT();

        meet(child);
        if (_i >= N_DEVICES)
                freeze(child->pid);
        before = heap_info(c, HEAP);
        ck_assert_uint_gt(before.n_buffers, 0);

        for (int i = 0; i < 4; i++) {
                daemon_restart(d, i % 2 ? SIGTERM : SIGKILL);
                ASSERT_EQ(heap_info(c, HEAP).used, before.used);
        }
        ASSERT_SYS(kill(child->pid, SIGCONT));
        tell(child, "verify");
        child_join(child);
        shmc_disconnect(c);
}

enum ending {
        EXITS,
        IS_KILLED,
        EXECS,
        LEAVES_A_CHILD,
        N_ENDINGS
};

static void hold_then_end(struct child *parent, void *argument) {
        enum ending ending = *(enum ending *)argument;
        shmc *c = CONNECT();
        shmc_buffer *survivor = ALLOC(c, 77, .heap = HEAP);

        ALLOC(c, 100, .heap = HEAP);
        ALLOC(c, 100, .heap = HEAP, .flags = SHMC_DEDICATED);
        fill(survivor, 7);
        tell(parent, EXPORT(survivor, .flags = SHMC_HOLD));
        hear(parent);
        if (ending == EXECS)
                ASSERT_SYS(execlp("sleep", "sleep", "600", NULL));
        /* Unlike fork(), this leaves the child with the lifeline. */
        if (ending == LEAVES_A_CHILD && ASSERT_SYS(_Fork()) == 0)
                linger();
}

TEST(client_that_ended_meanwhile_loses_its_buffers, .n_loops = N_ENDINGS * N_DEVICES) {
        struct daemon *d = start_with_heap(_i / N_ENDINGS);
        enum ending ending = _i % N_ENDINGS;
        struct child *child = child_start(hold_then_end, &ending);
        const char *token = hear(child);
        shmc *c = CONNECT();
        shmc_buffer *b;

        daemon_end_front(d, SIGKILL);
        if (ending == IS_KILLED)
                child_kill(child);
        else
                tell(child, "end");
        if (ending == EXECS)
                WAIT_UNTIL(strstr(read_file(format("/proc/%d/comm", child->pid)), "sleep"));
        if (ending == EXITS || ending == LEAVES_A_CHILD)
                child_join(child);

        daemon_start(d);
        WAIT_UNTIL(heap_info(c, HEAP).used == 77);
        b = IMPORT(c, token);
        ASSERT_FILLED(b, 7);
        ASSERT_OK(shmc_revoke(c, token));
        shmc_release(b);
        ASSERT_OK(shmc_sync(c));
        configure(d, ""); /* removes the heap, and its empty segment with it */
        hang_up(c);
        assert_nothing_is_left(d, c, 1);
        shmc_disconnect(c);
}

static void release_singly(struct child *parent, void *argument) {
        static shmc_buffer *buffers[4 * SHMC_BATCH_MAX];
        static const uint64_t sizes[SHMC_BATCH_MAX];
        shmc *c = CONNECT();
        size_t n;

        for (size_t i = 0; i < ARRAY_SIZE(buffers); i += SHMC_BATCH_MAX)
                ASSERT_OK(shmc_alloc_many(c, SHMC_BATCH_MAX, sizes,
                                          SHMC_OPTIONS(alloc, .heap = HEAP), buffers + i));
        meet(parent);
        n = hear_number(parent);
        for (size_t i = 0; i < n; i++) {
                shmc_release(buffers[i]);
                if (i == 49)
                        tell(parent, "fifty did not wait");
        }
        linger();
}

/* A few, and then far more than the lifeline holds. The client makes no call afterwards. */
TEST(releases_wait_for_the_next_front_end, .n_loops = 2) {
        struct daemon *d = start_with_heap(0);
        struct child *child = child_start(release_singly, NULL);
        uint64_t n = _i ? 4 * SHMC_BATCH_MAX - 1 : 50;
        shmc *c = CONNECT();

        meet(child);
        daemon_end_front(d, SIGKILL);
        tell_number(child, n);
        hear(child);
        wait_until_asleep(child->pid);

        daemon_start(d);
        daemon_restart(d, SIGKILL); /* in the midst of them */
        WAIT_UNTIL(heap_info(c, HEAP).n_buffers == 4 * SHMC_BATCH_MAX - n);
        daemon_restart(d, SIGKILL);
        ASSERT_EQ(heap_info(c, HEAP).n_buffers, 4 * SHMC_BATCH_MAX - n);
        shmc_disconnect(c);
}

static void wait_for_room(struct child *parent, void *argument) {
        uint64_t wait_usec = *(uint64_t *)argument, start;
        shmc *c = CONNECT();

        meet(parent);
        start = now_usec();
        if (wait_usec == SHMC_FOREVER) {
                fill(ALLOC(c, 100, .heap = "small", .wait_usec = wait_usec), 1);
                return;
        }
        ASSERT_ALLOC_FAILS(c, 100, -EDQUOT, "small", .heap = "small", .wait_usec = wait_usec);
        ck_assert_uint_ge(now_usec() - start, wait_usec);
}

/* If each restart began a wait anew, the short one would never end. */
TEST(waiting_calls_go_on_with_the_time_that_is_left, .n_loops = N_DEVICES) {
        struct daemon *d = start_with_heap(_i);
        shmc *c = CONNECT();
        shmc_buffer *all = ALLOC(c, filling(2 * MIB), .heap = "small", .flags = SHMC_NO_MAP);
        struct child *patient = child_start(wait_for_room, &(uint64_t){ SHMC_FOREVER });
        struct child *hasty = child_start(wait_for_room, &(uint64_t){ SHORT_USEC });

        meet(patient);
        meet(hasty);
        WAIT_UNTIL(has_exited(hasty->pid) || (daemon_restart(d, SIGKILL), false));
        child_join(hasty);

        ASSERT(!has_exited(patient->pid), "a call has stopped waiting");
        shmc_release(all);
        child_join(patient);
        shmc_disconnect(c);
}

static const char *leave_to_token(shmc *c, uint64_t size, uint64_t flags, uint64_t ttl_usec) {
        shmc_buffer *b = ALLOC(c, size, .heap = HEAP);
        const char *token = EXPORT(b, .flags = flags, .ttl_usec = ttl_usec);

        fill(b, size);
        shmc_release(b);
        return token;
}

/* Likewise, if each restart began a token's time anew, it would never expire. */
TEST(tokens_expire_when_they_would_have) {
        struct daemon *d = start_with_heap(0);
        shmc *c = CONNECT();
        uint64_t start = now_usec();
        const char *brief = leave_to_token(c, 1, SHMC_HOLD, SHORT_USEC);
        const char *lasting = leave_to_token(c, 20, SHMC_HOLD, 3600 * USEC_PER_SEC);

        WAIT_UNTIL((daemon_restart(d, SIGKILL), heap_info(c, HEAP).used == 20));
        ck_assert_uint_ge(now_usec() - start, SHORT_USEC);
        ASSERT_IMPORT_FAILS(c, brief, -ESTALE, "expired");

        /* And one whose time runs out while no front end is there to see it. */
        brief = leave_to_token(c, 1, SHMC_ONCE, 20 * USEC_PER_MSEC);
        start = now_usec();
        daemon_end_front(d, SIGKILL);
        WAIT_UNTIL(now_usec() > start + 20 * USEC_PER_MSEC);
        daemon_start(d);
        ASSERT_IMPORT_FAILS(c, brief, -ESTALE, "expired");
        WAIT_UNTIL(heap_info(c, HEAP).used == 20);
        shmc_release(IMPORT(c, lasting));
        shmc_disconnect(c);
}

static void import_too_late(struct child *parent, void *argument) {
        shmc *c = CONNECT(.timeout_usec = 3 * SHORT_USEC);

        meet(parent);
        ASSERT_IMPORT_FAILS(c, hear(parent), -ETIMEDOUT, "");
        meet(parent);
        linger();
}

TEST(one_time_token_is_good_exactly_once) {
        struct daemon *d = start_with_heap(0);
        struct child *late = child_start(import_too_late, NULL);
        shmc *c = CONNECT();
        const char *token = leave_to_token(c, 100, SHMC_ONCE, 0);
        shmc_buffer *b;

        /* An import that the client gave up on, before a restart, does not count. */
        meet(late);
        daemon_freeze(d);
        tell(late, token);
        meet(late);
        daemon_restart(d, SIGKILL);

        b = IMPORT(c, token);
        daemon_restart(d, SIGKILL);
        ASSERT_FILLED(b, 100);
        ASSERT_IMPORT_FAILS(c, token, -ESTALE, "used");
        shmc_release(b);
        daemon_restart(d, SIGKILL);
        ASSERT_IMPORT_FAILS(c, token, -ESTALE, "used");
        ASSERT_EQ(heap_info(c, HEAP).n_buffers, 0);
        shmc_disconnect(c);
}

TEST(heap_keeps_its_settings) {
        struct daemon *d = start_with_heap(1);
        struct shmc_heap_info before, after;
        shmc *c = CONNECT();
        shmc_buffer *b;

        CREATE_HEAP(c, "made", .device = "ascend:3", .max_size = 6 * MIB, .mode = 0640,
                    .owner = "4711", .group = "4712", .flags = SHMC_GUARD | SHMC_TRUST_READERS);
        b = ALLOC(c, 100, .heap = "made", .flags = SHMC_NO_MAP);
        before = heap_info(c, "made");
        daemon_restart(d, SIGKILL);
        after = heap_info(c, "made");
        ck_assert_mem_eq(&before, &after, sizeof(before));
        shmc_release(b);
        shmc_disconnect(c);
}

TEST(damage_done_before_a_restart_is_found_after_it) {
        struct daemon *d = start_with_heap(0);
        shmc *c = CONNECT(.name = "scribbler");
        shmc_buffer *b = ALLOC(c, 100, .flags = SHMC_GUARD, .label = "victim");

        ((volatile char *)shmc_buffer_address(b))[-1] ^= 1;
        daemon_restart(d, SIGKILL);
        ASSERT_FAILS(shmc_check(b), -EUCLEAN, "victim");
        daemon_wait_for_log(d, "scribbler");
        shmc_release(b);
        shmc_disconnect(c);
}

/* The bytes that it takes in the keeper's file, once compaction has caught up. */
static uint64_t compacted_state_size(const struct daemon *d, shmc *c) {
        const char *path = NULL;
        struct stat status;

        ASSERT_OK(shmc_sync(c));
        WAIT_UNTIL(daemon_is_idle(d));
        ASSERT_EQ(find_kept(d, "shmd-state", &path), 1);
        ASSERT_SYS(stat(path, &status));
        return max_u64(daemon_status(c).state_size, (uint64_t)status.st_blocks * 512);
}

/* On its own, and with restarts that come before any compaction would. */
TEST(saved_state_stays_proportional, .n_loops = 2) {
        static shmc_buffer *buffers[80][SHMC_BATCH_MAX];
        static const uint64_t sizes[SHMC_BATCH_MAX];
        const uint64_t fixed = 2 * MIB, per_buffer = 128;
        struct daemon *d = start_with_heap(0);
        shmc *c = CONNECT();

        for (int i = 0; i < 24; i++) {
                ASSERT_OK(churn(c, HEAP));
                ck_assert_uint_le(compacted_state_size(d, c), fixed);
                if (_i && i % 2)
                        daemon_restart(d, SIGKILL);
        }

        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
                ASSERT_OK(shmc_alloc_many(c, SHMC_BATCH_MAX, sizes,
                                          SHMC_OPTIONS(alloc, .flags = SHMC_NO_MAP), buffers[i]));
        ck_assert_uint_gt(compacted_state_size(d, c), fixed);
        if (_i)
                daemon_restart(d, SIGKILL);
        for (size_t n = ARRAY_SIZE(buffers); n-- > 0;) {
                shmc_release_many(SHMC_BATCH_MAX, buffers[n]);
                ck_assert_uint_le(compacted_state_size(d, c),
                                  fixed + n * SHMC_BATCH_MAX * per_buffer);
        }
        shmc_disconnect(c);
}

TEST(second_front_end_is_refused) {
        struct daemon *d = start_with_heap(0), *second;
        struct ledger *l = busy_ledger();

        second = DAEMON_NEW(.split = true, .config = "[Heap intruder]\nMode=0666\n");
        second->keeper_socket = d->keeper_socket;
        second->keeper_pid = d->keeper_pid;
        ASSERT_EQ(daemon_try_start(second), 1);
        second->keeper_pid = 0;
        daemon_wait_for_log(second, "already serves another front end");

        for (int i = 0; i < 2; i++) {
                ledger_verify(l);
                ASSERT_ALLOC_FAILS(l->sides[0], 1, -ENOENT, "intruder", .heap = "intruder");
                daemon_restart(d, SIGKILL);
        }
        ledger_clear(l);
        ledger_disconnect(l);
}

/* What happens while the keeper has yet to take a successor goes into that too. */
TEST(saved_state_shrinks_after_a_slow_handover) {
        struct daemon *d = start_with_heap(0);
        shmc *c = CONNECT();

        ALLOC(c, 1, .heap = HEAP); /* keeps the segment, so that the keeper is not needed */
        ASSERT_OK(churn(c, HEAP));
        ASSERT_SYS(kill(d->keeper_pid, SIGSTOP));
        for (int i = 0; i < 100; i++)
                ASSERT_OK(churn(c, HEAP));
        ASSERT_OK(shmc_sync(c));
        ASSERT_SYS(kill(d->keeper_pid, SIGCONT));
        ck_assert_uint_le(compacted_state_size(d, c), 2 * MIB);
        shmc_disconnect(c);
}

TEST(forgotten_results_do_not_count_after_a_restart) {
        static shmc_buffer *buffers[2][1000];
        static const uint64_t sizes[1000];
        struct daemon *d = DAEMON_START(.split = true, .config = "[Limits]\nResults=1500\n");
        shmc *idle = CONNECT(), *c = CONNECT();

        ASSERT_OK(shmc_alloc_many(idle, 1000, sizes, NULL, buffers[0]));
        ASSERT_OK(shmc_sync(idle));
        for (int i = 0; i < 2; i++) {
                ASSERT_OK(shmc_alloc_many(c, 1000, sizes, NULL, buffers[1]));
                shmc_release_many(1000, buffers[1]);
                daemon_restart(d, SIGKILL);
        }
        shmc_release_many(1000, buffers[0]);
        shmc_disconnect(idle);
        shmc_disconnect(c);
}
