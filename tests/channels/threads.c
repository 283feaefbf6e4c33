/* SPDX-License-Identifier: MIT */

/* Several threads on one end, and waits that something else ends. */

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "tests/support/channels.h"
#include "tests/support/harness.h"

#define N_THREADS 3
#define N_FRAMES 3000

struct crew {
        shmc_channel *ch;
        pthread_t threads[N_THREADS];
        _Atomic uint64_t n_begun;
        _Atomic uint8_t times_seen[N_FRAMES];
        _Atomic(struct shmc_frame *) handed_on; /* for another thread to release */
};

static void *send_some(void *argument) {
        struct crew *crew = argument;

        for (uint64_t seed; (seed = crew->n_begun++) < N_FRAMES;)
                SEND(crew->ch, seed, seed);
        return NULL;
}

static void *receive_some(void *argument) {
        struct crew *crew = argument;
        bool polls = crew->n_begun++ == 0;
        uint64_t sequence = 0;

        for (;;) {
                struct shmc_frame *f = NULL;
                int r = shmc_channel_receive(crew->ch, polls ? 0 : PATIENCE_USEC, &f);

                if (r == -EPIPE)
                        return NULL;
                if (r == -EAGAIN && polls) {
                        wait_for_fd(ASSERT_OK(shmc_channel_get_fd(crew->ch)), POLLIN);
                        continue;
                }
                ASSERT_OK(r);
                ASSERT(f->sequence > sequence, "a frame is out of order");
                sequence = f->sequence;
                crew->times_seen[seed_of(f)]++;
                shmc_frame_release(atomic_exchange(&crew->handed_on, f));
        }
}

static struct crew *crew_start(shmc_channel *ch, void *(*work)(void *)) {
        struct crew *crew = test_alloc(sizeof(*crew));

        crew->ch = ch;
        for (size_t i = 0; i < N_THREADS; i++)
                ASSERT_EQ(pthread_create(&crew->threads[i], NULL, work, crew), 0);
        return crew;
}

static void crew_finish(struct crew *crew) {
        for (size_t i = 0; i < N_THREADS; i++)
                ASSERT_EQ(pthread_join(crew->threads[i], NULL), 0);
        shmc_channel_close(crew->ch);
}

TEST(threads_share_each_end, .tags = "threads") {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND);
        struct crew *receivers[] = { crew_start(open_end(c, NULL, 0), receive_some),
                                     crew_start(open_end(c, NULL, SHMC_SHARED), receive_some),
                                     crew_start(open_end(c, NULL, SHMC_SHARED), receive_some) };
        struct crew *senders = crew_start(sender, send_some);

        /* Meanwhile the set of ends keeps changing. */
        while (senders->n_begun < N_FRAMES)
                shmc_channel_close(open_end(c, NULL, 0));
        crew_finish(senders);
        for (size_t i = 0; i < ARRAY_SIZE(receivers); i++)
                crew_finish(receivers[i]);

        for (size_t i = 0; i < N_FRAMES; i++) {
                ASSERT_EQ(receivers[0]->times_seen[i], 1);
                ASSERT_EQ(receivers[1]->times_seen[i] + receivers[2]->times_seen[i], 1);
        }
        shmc_disconnect(c);
}

struct waiter {
        shmc_channel *ch;
        bool sends;
        pthread_t thread;
        _Atomic pid_t tid;
        _Atomic int result;
};

static void *wait_for_ever(void *argument) {
        struct waiter *waiter = argument;
        struct shmc_frame *f;

        waiter->tid = gettid();
        waiter->result = (waiter->sends ? shmc_channel_acquire
                                        : shmc_channel_receive)(waiter->ch, SHMC_FOREVER, &f);
        return NULL;
}

static struct waiter *waiter_start(shmc_channel *ch, bool sends) {
        struct waiter *waiter = test_alloc(sizeof(*waiter));

        *waiter = (struct waiter){ ch, sends, .result = 1 };
        ASSERT_EQ(pthread_create(&waiter->thread, NULL, wait_for_ever, waiter), 0);
        WAIT_UNTIL(waiter->tid != 0);
        wait_until_asleep(waiter->tid);
        return waiter;
}

static int waiter_finish(struct waiter *waiter) {
        WAIT_UNTIL(waiter->result != 1);
        ASSERT_EQ(pthread_join(waiter->thread, NULL), 0);
        return waiter->result;
}

TEST(every_thread_that_waits_is_woken, .tags = "threads") {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND), *receiver = open_end(c, NULL, 0);
        struct shmc_frame *frames[N_SLOTS];
        struct waiter *waiters[4];

        for (size_t i = 0; i < N_SLOTS; i++)
                frames[i] = ACQUIRE(sender);
        for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
                waiters[i] = waiter_start(i < 2 ? receiver : sender, i >= 2);

        /* Slots that the sender's own threads give back count too. */
        for (size_t i = 0; i < 2; i++) {
                ASSERT_OK(shmc_frame_send(frames[i]));
                shmc_frame_release(frames[2 + i]);
        }
        for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
                ASSERT_EQ(waiter_finish(waiters[i]), 0);

        for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
                waiters[i] = waiter_start(i < 2 ? receiver : sender, i >= 2);
        for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
                if (i % 2 == 0)
                        ASSERT_OK(shmc_channel_shutdown(waiters[i]->ch));
                ASSERT_EQ(waiter_finish(waiters[i]), -ESHUTDOWN);
        }
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
        shmc_disconnect(c);
}

static _Atomic unsigned n_signals;

static void count_signal(int number) {
        n_signals++;
}

static int is_raised(void *flag) {
        return *(_Atomic bool *)flag;
}

TEST(a_wait_is_interrupted_only_as_was_asked_for, .tags = "threads") {
        _Atomic bool must_stop = false;
        shmc *c = (DAEMON_START(), CONNECT(.should_stop = is_raised, .userdata = &must_stop));
        shmc_channel *sender = open_end(c, NULL, SHMC_SEND);
        shmc_channel *usual = open_end(c, NULL, 0), *other = open_end(c, NULL, SHMC_INTERRUPTIBLE);
        struct waiter *waiter = waiter_start(other, false);

        ASSERT_SYS(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = count_signal }, NULL));
        WAIT_UNTIL(waiter->result != 1 || pthread_kill(waiter->thread, SIGUSR1) != 0);
        ASSERT_EQ(waiter_finish(waiter), -EINTR);

        waiter = waiter_start(usual, false);
        n_signals = 0;
        WAIT_UNTIL(pthread_kill(waiter->thread, SIGUSR1) != 0 || n_signals > 3);
        SEND(sender, 1, 1);
        ASSERT_EQ(waiter_finish(waiter), 0);

        waiter = waiter_start(usual, false);
        must_stop = true;
        ASSERT_EQ(waiter_finish(waiter), -EINTR);
        must_stop = false;
        shmc_channel_close(other);
        shmc_channel_close(usual);
        shmc_channel_close(sender);
        shmc_disconnect(c);
}
