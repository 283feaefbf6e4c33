/* SPDX-License-Identifier: MIT */
#include <pthread.h>
#include <stdatomic.h>

#include "tests/support/harness.h"

#define N_THREADS 8
#define N_ROUNDS 200

struct waiter {
        shmc *c;
        shmc_buffer *blocker;
        pthread_t thread;
        _Atomic pid_t tid;
        _Atomic(shmc_buffer *) result;
};

/* In a frame of its own: ASan does not unpoison the locals of one that a cancellation unwinds. */
__attribute__((noinline)) static shmc_buffer *allocate_patiently(shmc *c) {
        return ALLOC(c, 16 * MIB, .heap = "small", .wait_usec = SHMC_FOREVER);
}

static void *wait_for_room(void *argument) {
        struct waiter *waiter = argument;

        waiter->tid = gettid();
        waiter->result = allocate_patiently(waiter->c);
        pthread_testcancel();
        return NULL;
}

/* Starts a daemon, fills a heap, and has a thread wait for room in it. */
static struct waiter *start_waiter(void) {
        struct waiter *waiter = test_alloc(sizeof(*waiter));

        waiter->c = daemon_connect(DAEMON_START(.config = "[Heap small]\nMaxSize=16M\n"));
        waiter->blocker = ALLOC(waiter->c, 16 * MIB, .heap = "small");
        ASSERT_EQ(pthread_create(&waiter->thread, NULL, wait_for_room, waiter), 0);
        WAIT_UNTIL(waiter->tid != 0);
        wait_until_asleep(waiter->tid);
        return waiter;
}

/* Makes room, and returns the thread's result. */
static void *finish_waiter(struct waiter *waiter) {
        void *end;

        ck_assert_ptr_null(waiter->result);
        shmc_release(waiter->blocker);
        pthread_join(waiter->thread, &end);
        ck_assert_ptr_nonnull(waiter->result);
        shmc_release(waiter->result);
        ASSERT_EQ(heap_info(waiter->c, "small").n_buffers, 0);
        shmc_disconnect(waiter->c);
        return end;
}

/* Each round leaves a buffer here, and releases the one that some other thread left. */
static _Atomic(shmc_buffer *) handed_on;

static void *work(void *c) {
        const char *absent = format("absent-%d", gettid());
        uint64_t seed = (uint64_t)gettid();

        for (int round = 0; round < N_ROUNDS; round++) {
                uint64_t size = 1 + random_below(&seed, 5000);
                shmc_buffer *b = ALLOC(c, size, .flags = round % 16 ? 0 : SHMC_DEDICATED), *import;

                ASSERT_EQ(shmc_buffer_size(b), size);
                fill(b, seed);
                import = IMPORT(c, EXPORT(b, .flags = SHMC_ONCE),
                                .flags = round % 3 ? 0 : SHMC_READ_ONLY);
                ASSERT_EQ(shmc_buffer_id(import), shmc_buffer_id(b));
                shmc_release(atomic_exchange(&handed_on, b));
                ASSERT_ALLOC_FAILS(c, 1, -ENOENT, absent, .heap = absent);
                ASSERT_FILLED(import, seed);
                shmc_release(import);
                if (round % 50 == 0)
                        ASSERT_OK(shmc_sync(c));
        }
        return NULL;
}

TEST(seven_threads_work_while_the_eighth_waits, .tags = "threads") {
        struct waiter *waiter = start_waiter();
        shmc *c = waiter->c;
        pthread_t workers[N_THREADS - 1];

        ASSERT_ALLOC_FAILS(c, 1, -ENOENT, "of-the-main-thread", .heap = "of-the-main-thread");
        for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
                ASSERT_EQ(pthread_create(&workers[i], NULL, work, c), 0);
        for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
                pthread_join(workers[i], NULL);
        ASSERT_CONTAINS(shmc_last_error(), "of-the-main-thread");
        shmc_release(handed_on);
        ASSERT_EQ(heap_info(c, NULL).n_buffers, 0);
        finish_waiter(waiter);
}

TEST(cancelling_a_thread_waits_for_its_call, .tags = "threads") {
        struct waiter *waiter = start_waiter();
        shmc *c = waiter->c;

        ASSERT_EQ(pthread_cancel(waiter->thread), 0);
        ASSERT_OK(shmc_sync(c));
        ck_assert_ptr_eq(finish_waiter(waiter), PTHREAD_CANCELED);
}

static void use_inherited(struct child *parent, void *c) {
        ASSERT_FAILS(shmc_sync(c), -ECHILD, "fork");
        shmc_disconnect(c);
}

/* The child has a call in progress that no thread of its own will ever finish. */
TEST(forking_beside_a_waiting_thread_blocks_nobody, .tags = "threads") {
        struct waiter *waiter = start_waiter();
        shmc *c = waiter->c;

        child_join(child_start(use_inherited, c));
        finish_waiter(waiter);
}
