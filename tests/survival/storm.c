/* SPDX-License-Identifier: MIT */

/*
 * Kills the front end at random under eight busy clients. $SHMD_TEST_KILLS says how often, and
 * $SHMD_TEST_SEED picks the calls and the moments, though not how the processes interleave.
 */

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#include "tests/survival/ledger.h"
#include "tests/survival/tracer.h"

#define N_CLIENTS 8
#define HEAP "storm"

/* Each client puts up one-time tokens, which all of them race for. */
struct board {
        pthread_mutex_t lock;
        char tokens[N_CLIENTS][SHMC_TOKEN_MAX];
        _Atomic uint64_t n_taken, balance; /* the buffers that were put up, less those taken */
        _Atomic uint64_t n_calls;
        _Atomic bool is_over;
};

struct worker {
        struct board *board;
        size_t index;
        uint64_t seed;
};

static void take(struct board *board, shmc *c, size_t index) {
        char token[SHMC_TOKEN_MAX];
        shmc_buffer *b;
        int r;

        pthread_mutex_lock(&board->lock);
        memcpy(token, board->tokens[index], sizeof(token));
        pthread_mutex_unlock(&board->lock);

        r = *token ? shmc_import(c, token, NULL, &b) : -ESTALE;
        if (r == -ESTALE)
                return;
        ASSERT_OK(r);
        ASSERT_FILLED(b, shmc_buffer_id(b));
        board->balance -= scramble(shmc_buffer_id(b));
        board->n_taken++;
        shmc_release(b);
}

static void put_up(struct board *board, shmc *c, size_t index) {
        shmc_buffer *b = ALLOC(c, 500, .heap = HEAP);
        const char *token = EXPORT(b, .flags = SHMC_ONCE);

        fill(b, shmc_buffer_id(b));
        board->balance += scramble(shmc_buffer_id(b));
        shmc_release(b);

        take(board, c, index);
        pthread_mutex_lock(&board->lock);
        memcpy(board->tokens[index], token, SHMC_TOKEN_MAX);
        pthread_mutex_unlock(&board->lock);
}

static void act(const struct worker *worker, struct ledger *l) {
        uint64_t choice = random_below(&l->random, 400);

        if (choice < 10)
                ledger_verify(l);
        else if (choice < 30)
                put_up(worker->board, l->sides[0], worker->index);
        else if (choice < 80)
                take(worker->board, l->sides[choice % N_SIDES], choice / N_SIDES % N_CLIENTS);
        else
                ASSERT_OK(ledger_act_at_random(l));
}

static void work(struct child *parent, void *argument) {
        const struct worker *worker = argument;
        struct ledger *l = ledger_new(HEAP, format("worker %zu", worker->index), worker->seed);

        meet(parent);
        while (!worker->board->is_over) {
                act(worker, l);
                worker->board->n_calls++;
        }
        take(worker->board, l->sides[0], worker->index);
        ledger_verify(l);
        meet(parent);

        hear(parent);
        ledger_verify(l);
        ledger_clear(l);
        meet(parent);
        linger();
}

static struct board *board_new(void) {
        struct board *board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        pthread_mutexattr_t attributes;

        ASSERT(board != MAP_FAILED, "out of memory");
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutex_init(&board->lock, &attributes);
        return board;
}

/* A signal alone nearly always finds it between two requests, where it has been preempted. */
static void stop_at_step(struct daemon *d, uint64_t step) {
        struct tracer tracer = tracer_seize(d);

        for (uint64_t i = 0; i <= step; i++)
                WAIT_UNTIL(tracer_advance(&tracer, NULL));
}

/* Mostly while it serves, and sometimes while it is still starting. */
static void kill_once(struct daemon *d, const struct board *board, struct ballast *ballast,
                      uint64_t *random) {
        uint64_t goal = board->n_calls + random_below(random, 200);

        if (random_below(random, 5) == 0 && d->pid == 0) {
                spawn_front(d);
                usleep((useconds_t)random_below(random, 8 * USEC_PER_MSEC));
        } else {
                daemon_start(d);
                /* This keeps compaction going. */
                for (uint64_t n = random_below(random, 12); n > 0; n--)
                        ASSERT_OK(ballast_turn(ballast));
                WAIT_UNTIL(board->n_calls >= goal);
                if (random_below(random, 4) != 0)
                        stop_at_step(d, random_below(random, 60));
        }
        ASSERT_EQ(daemon_end_front(d, SIGKILL), 128 + SIGKILL);
}

TEST(front_end_is_killed_under_busy_clients, .n_loops = N_DEVICES, .timeout_sec = 3600) {
        struct daemon *d = daemon_start(daemon_for_device(_i, ""));
        uint64_t n_kills = setting("SHMD_TEST_KILLS", 20), random = test_seed(5);
        struct board *board = board_new();
        struct child *clients[N_CLIENTS];
        shmc *c = CONNECT();
        struct ballast *ballast = ballast_new(c);

        CREATE_HEAP(c, HEAP, .max_size = 4 * GIB);
        for (size_t i = 0; i < N_CLIENTS; i++)
                clients[i] = child_start(
                        work, &(struct worker){ board, i, random_below(&random, UINT64_MAX) });
        for (size_t i = 0; i < N_CLIENTS; i++)
                meet(clients[i]);

        for (uint64_t i = 0; i < n_kills; i++) {
                kill_once(d, board, ballast, &random);
                for (size_t k = 0; k < N_CLIENTS; k++)
                        ASSERT(!has_exited(clients[k]->pid), "a client ended at kill %" PRIu64, i);
        }
        daemon_start(d);
        WAIT_UNTIL(board->n_taken > 0);
        board->is_over = true;
        for (size_t i = 0; i < N_CLIENTS; i++)
                meet(clients[i]);
        ASSERT(board->balance == 0, "a one-time token was lost or used twice");
        verify_totals(c, HEAP);

        /* They stay connected, so that their end cannot sweep up what they have leaked. */
        for (size_t i = 0; i < N_CLIENTS; i++) {
                tell(clients[i], "give everything back");
                meet(clients[i]);
        }
        ballast_free(ballast);
        ASSERT_OK(shmc_heap_remove(c, HEAP));
        assert_nothing_is_left(d, c, 1 + N_CLIENTS * N_SIDES);
        ASSERT(!*daemon_log(d), "shmd has complained");
        printf("Killed the front end %" PRIu64 " times on %s, during %" PRIu64
               " calls and races for %" PRIu64 " one-time tokens.\n",
               n_kills, d->options.model ?: "host", (uint64_t)board->n_calls,
               (uint64_t)board->n_taken);
        shmc_disconnect(c);
}
