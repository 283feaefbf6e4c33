/* SPDX-License-Identifier: MIT */

/* Signals, and a daemon that is slow, silent or gone. */

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "client/lib/link/connection.h"
#include "tests/support/harness.h"

/* Long enough for a daemon that does answer to do so on a busy machine. */
#define TIMEOUT_USEC (400 * USEC_PER_MSEC)

static volatile sig_atomic_t n_signals;

static void count_signal(int number) {
        n_signals++;
}

/* Without SA_RESTART, so that every blocking call is interrupted. 0 ends it. */
static void pester(suseconds_t usec) {
        struct timeval interval = { .tv_usec = usec };

        ASSERT_SYS(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_signal }, NULL));
        ASSERT_SYS(setitimer(ITIMER_REAL, &(struct itimerval){ interval, interval }, NULL));
}

TEST(signals_fail_no_call) {
        struct daemon *d = DAEMON_START();

        pester(200);
        for (int round = 0; round < 50 || n_signals < 100; round++) {
                shmc *c = daemon_connect(d);
                shmc_buffer *b = ALLOC(c, 100, .flags = SHMC_DEDICATED | SHMC_POPULATE);

                shmc_release(IMPORT(c, EXPORT(b)));
                shmc_release(b);
                ASSERT_OK(shmc_sync(c));
                shmc_disconnect(c);
        }
        pester(0);
}

TEST(waiting_for_room_is_no_time_out) {
        struct daemon *d = DAEMON_START(.config = "[Device host]\nUserQuota=16M\n");
        shmc *c = CONNECT(.address = d->socket, .timeout_usec = TIMEOUT_USEC);
        shmc_buffer *b = ALLOC(c, 16 * MIB);
        uint64_t start = now_usec();

        pester(1000);
        ASSERT_ALLOC_FAILS(c, 1, -EDQUOT, "", .wait_usec = 2 * TIMEOUT_USEC);
        pester(0);
        ck_assert_uint_ge(now_usec() - start, 2 * TIMEOUT_USEC);

        /* Nor does the request linger, to be served now. */
        shmc_release(b);
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(heap_info(c, NULL).n_buffers, 0);
        shmc_disconnect(c);
}

TEST(slow_driver_is_no_time_out) {
        struct daemon *d = DAEMON_START(.model = "910b");
        shmc *c = CONNECT(.address = d->socket, .timeout_usec = TIMEOUT_USEC);
        uint64_t start = now_usec();

        heap_info(c, "@ascend:6"); /* opening it makes that call too */
        ASSERT_EQ(SIMCTL("stall", "halMemCreate:device=6:once:ms=900").status, 0);
        shmc_release(ALLOC(c, 1, .heap = "@ascend:6", .flags = SHMC_NO_MAP));
        ck_assert_uint_ge(now_usec() - start, 2 * TIMEOUT_USEC);
        shmc_disconnect(c);
}

static atomic_bool keeps_calling;

static void *keep_calling(void *c) {
        while (keeps_calling) {
                heap_info(c, NULL);
                usleep(USEC_PER_MSEC);
        }
        return NULL;
}

/* The second time, another thread's calls need no keeper, and are answered all the while. */
TEST(stopped_keeper_is_a_time_out, .n_loops = 2, .tags = "threads") {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = CONNECT(.address = d->socket, .timeout_usec = TIMEOUT_USEC);
        pthread_t thread;

        freeze(d->keeper_pid);
        keeps_calling = _i;
        ASSERT_EQ(pthread_create(&thread, NULL, keep_calling, c), 0);
        ASSERT_ALLOC_FAILS(c, 9 * MIB, -ETIMEDOUT, d->socket);
        keeps_calling = false;
        pthread_join(thread, NULL);

        ASSERT_SYS(kill(d->keeper_pid, SIGCONT));
        WAIT_UNTIL(heap_info(c, NULL).reserved == 0);
        shmc_release(ALLOC(c, 9 * MIB));
        shmc_disconnect(c);
}

static void import_too_late(struct child *parent, void *argument) {
        shmc *c = CONNECT(.timeout_usec = TIMEOUT_USEC);

        meet(parent);
        ASSERT_IMPORT_FAILS(c, hear(parent), -ETIMEDOUT, "");
        meet(parent);
        linger();
}

TEST(late_allocation_and_import_are_undone) {
        struct daemon *d = DAEMON_START();
        struct child *importer = child_start(import_too_late, NULL);
        shmc *late = CONNECT(.timeout_usec = TIMEOUT_USEC), *c = CONNECT(), *none = NULL;
        shmc_buffer *b = ALLOC(c, 100);
        const char *token = EXPORT(b, .flags = SHMC_ONCE);
        uint64_t start = now_usec();
        size_t n_fds = count_fds(getpid());

        fill(b, 1);
        b = shmc_release(b);
        meet(importer);
        daemon_freeze(d);
        tell(importer, token);
        pester(1000); /* must not start the time anew */
        ASSERT_ALLOC_FAILS(late, 9 * MIB, -ETIMEDOUT, d->socket);
        pester(0);
        ck_assert_uint_ge(now_usec() - start, TIMEOUT_USEC);
        ASSERT_FAILS(shmc_connect(SHMC_OPTIONS(connect, .timeout_usec = 1000), &none), -ETIMEDOUT,
                     d->socket);
        meet(importer);

        /* Neither client does anything more to bring this about. */
        daemon_thaw(d);
        ASSERT_OK(shmc_sync(c));
        WAIT_UNTIL(shmc_import(c, token, NULL, &b) >= 0);
        ASSERT_FILLED(b, 1);
        shmc_release(b);
        WAIT_UNTIL(heap_info(c, NULL).n_buffers == 0 && heap_info(c, NULL).reserved < 9 * MIB);

        b = ALLOC(late, 200);
        ASSERT_EQ(shmc_buffer_size(b), 200);
        ASSERT_EQ(heap_info(late, NULL).used, 200);
        ASSERT_EQ(count_fds(getpid()), n_fds);
        shmc_release(b);
        shmc_disconnect(late);
        shmc_disconnect(c);
}

static void release_many_singly(struct child *parent, void *argument) {
        static shmc_buffer *buffers[5 * SHMC_BATCH_MAX];
        static const uint64_t sizes[SHMC_BATCH_MAX];
        shmc *c = CONNECT();

        for (size_t i = 0; i < ARRAY_SIZE(buffers); i += SHMC_BATCH_MAX)
                ASSERT_OK(shmc_alloc_many(c, SHMC_BATCH_MAX, sizes, NULL, buffers + i));
        meet(parent);
        hear(parent);
        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
                shmc_release(buffers[i]);
                if (i == 50)
                        tell(parent, "those did not wait");
        }
        linger();
}

TEST(releases_wait_for_a_daemon_that_is_far_behind) {
        struct daemon *d = DAEMON_START();
        struct child *child = child_start(release_many_singly, NULL);
        shmc *c = daemon_connect(d);

        meet(child);
        daemon_freeze(d);
        tell(child, "release");
        hear(child);
        wait_until_asleep(child->pid);
        daemon_thaw(d);
        WAIT_UNTIL(heap_info(c, NULL).n_buffers == 0);
        child_kill(child);
        shmc_disconnect(c);
}

static void release_after_a_time_out(struct child *parent, void *argument) {
        static shmc_buffer *buffers[SHMC_BATCH_MAX];
        static const uint64_t sizes[SHMC_BATCH_MAX];
        shmc *c = CONNECT(.timeout_usec = TIMEOUT_USEC);

        ASSERT_OK(shmc_alloc_many(c, SHMC_BATCH_MAX, sizes, NULL, buffers));
        meet(parent);
        hear(parent);
        ASSERT_FAILS(shmc_sync(c), -ETIMEDOUT, "");
        meet(parent);
        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
                shmc_release(buffers[i]);
        linger();
}

TEST(releases_after_a_time_out_need_no_later_call) {
        struct daemon *d = DAEMON_START();
        struct child *child = child_start(release_after_a_time_out, NULL);
        shmc *c = CONNECT(), *clock = CONNECT(.timeout_usec = 2 * TIMEOUT_USEC);

        meet(child);
        daemon_freeze(d);
        tell(child, "call");
        meet(child);
        /* Outlasts the time-out of the release that finds the lifeline full. */
        ASSERT_FAILS(shmc_sync(clock), -ETIMEDOUT, "");
        daemon_thaw(d);
        WAIT_UNTIL(heap_info(c, NULL).n_buffers == 0);
        child_kill(child);
        shmc_disconnect(clock);
        shmc_disconnect(c);
}

static int stop_if(void *condition) {
        return *(bool *)condition;
}

TEST(late_allocation_is_undone_although_the_lifeline_is_full) {
        struct daemon *d = DAEMON_START();
        bool stop = false;
        shmc *late = CONNECT(.should_stop = stop_if, .userdata = &stop), *c = CONNECT();
        static shmc_buffer *buffers[SHMC_BATCH_MAX];
        static const uint64_t sizes[SHMC_BATCH_MAX];
        size_t n = 0;

        ASSERT_OK(shmc_alloc_many(late, SHMC_BATCH_MAX, sizes, NULL, buffers));
        daemon_freeze(d);
        stop = true;
        while (n < SHMC_BATCH_MAX && list_is_empty(&late->notices))
                shmc_release(buffers[n++]);
        ASSERT(!list_is_empty(&late->notices), "the lifeline never filled up");
        ASSERT_ALLOC_FAILS(late, 1, -EINTR, "");
        daemon_thaw(d);
        WAIT_UNTIL(heap_info(c, NULL).n_buffers == SHMC_BATCH_MAX - n);
        ASSERT_EQ(heap_info(c, NULL).used, 0);
        shmc_release_many(SHMC_BATCH_MAX - n, buffers + n);
        shmc_disconnect(late);
        shmc_disconnect(c);
}

TEST(vanished_daemon_raises_no_signal) {
        struct daemon *d = DAEMON_START();
        shmc *c = CONNECT(.timeout_usec = TIMEOUT_USEC);
        shmc_buffer *b = ALLOC(c, 100), *kept = ALLOC(c, 100);

        signal(SIGPIPE, SIG_DFL);
        daemon_stop(d);
        shmc_release(b);
        ASSERT_ALLOC_FAILS(c, 1, -ETIMEDOUT, d->socket);
        *(volatile char *)shmc_buffer_address(kept) = 1; /* nor SIGBUS */
        shmc_release(kept);
        shmc_disconnect(c);
}
