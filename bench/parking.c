/* SPDX-License-Identifier: MIT */

/*
 * parking [--full]
 *
 * The milliseconds to park a set and to bring it back on each vendor's simulator, beside the same
 * by hand, and another client's p99 meanwhile. It starts its own daemon. Without --full the set is
 * small, only to show that it works.
 */

#include <poll.h>
#include <stdio.h>

#include "bench/bench.h"
#include "tests/support/sets.h"

#define N_BUFFERS 4
#define PIECE (4 * MIB)
#define ROUNDS_MAX 5
#define SAMPLES_MAX 1000000

enum {
        PARK,
        BRING_BACK,
        N_WORKS
};

/* One value of each round: microseconds, or for a p99 nanoseconds. */
struct figures {
        uint32_t ours[ROUNDS_MAX], by_hand[ROUNDS_MAX], p99[ROUNDS_MAX], usual_p99[ROUNDS_MAX];
};

static const char *const keys[N_BUFFERS] = { "a", "b", "c", "d" };

static uint64_t buffer_size(void) {
        return bench_is_full ? 64 * MIB : PIECE;
}

/* From one message to the next, and then tells the p99. */
static void be_neighbour(struct child *parent, void *argument) {
        uint32_t *samples = test_alloc(SAMPLES_MAX * sizeof(*samples));
        shmc *c = CONNECT();

        ALLOC(c, 4 * KIB, .heap = "card");
        for (;;) {
                size_t n = 0;

                meet(parent);
                do {
                        uint64_t start = clock_nsec(CLOCK_MONOTONIC);

                        shmc_release(ALLOC(c, 4 * KIB, .heap = "card"));
                        samples[n++] = (uint32_t)(clock_nsec(CLOCK_MONOTONIC) - start);
                } while (n < SAMPLES_MAX &&
                         poll(&(struct pollfd){ .fd = parent->fd, .events = POLLIN }, 1, 0) == 0);
                hear(parent);
                qsort(samples, n, sizeof(*samples), compare_u32);
                tell_number(parent, samples[n * 99 / 100]);
        }
}

static uint32_t hear_p99(struct child *neighbour) {
        tell(neighbour, "stop");
        return (uint32_t)hear_number(neighbour);
}

/* So that no time includes giving back the memory of the step before. */
static void settle(shmc *c, const char *card) {
        WAIT_UNTIL(device_info(c, card).dying + device_info(c, "host").dying == 0);
}

static uint32_t time_ours(shmc *c, int work) {
        uint64_t start = now_usec(), end;
        shmc_set *s = NULL;

        if (work == PARK)
                ASSERT_OK(inspect_park(c, "card", "model", &(uint64_t){ 0 }));
        else
                s = OPEN_VERSION(c, "model", .heap = "card");
        end = now_usec();
        shmc_set_close(s);
        return (uint32_t)(end - start);
}

/* Puts a copy in place of each of @buffers, which are on the card for PARK. */
static uint32_t time_by_hand(shmc *c, int work, shmc_buffer *buffers[N_BUFFERS]) {
        uint64_t start = now_usec(), end;
        shmc_buffer *copies[N_BUFFERS];

        for (size_t i = 0; i < N_BUFFERS; i++) {
                shmc_buffer *on_card;
                void *pinned;

                copies[i] = ALLOC(c, buffer_size(), .heap = work == PARK ? "host" : "card",
                                  .flags = SHMC_DEDICATED);
                on_card = work == PARK ? buffers[i] : copies[i];
                pinned = inspect_alloc_pinned(on_card, PIECE);
                ck_assert_ptr_nonnull(pinned);
                for (uint64_t offset = 0; offset < buffer_size(); offset += PIECE) {
                        ASSERT_OK(shmc_read(buffers[i], offset, pinned, PIECE));
                        ASSERT_OK(shmc_write(copies[i], offset, pinned, PIECE));
                }
                inspect_free_pinned(on_card, pinned);
        }
        end = now_usec();
        shmc_release_many(N_BUFFERS, buffers);
        memcpy(buffers, copies, sizeof(copies));
        return (uint32_t)(end - start);
}

static double median(uint32_t values[], size_t n) {
        size_t middle = n / 2;

        qsort(values, n, sizeof(*values), compare_u32);
        return values[middle] / 1e3;
}

static void print_figures(const char *simulator, int work, struct figures *f, size_t n) {
        printf("{\"simulator\": \"%s\", \"work\": \"%s\", \"size\": %" PRIu64 ", \"ours\": %.3f, "
               "\"by_hand\": %.3f, \"p99\": %.3f, \"usual_p99\": %.3f}\n",
               simulator, work == PARK ? "parking" : "bringing back", N_BUFFERS * buffer_size(),
               median(f->ours, n), median(f->by_hand, n), median(f->p99, n),
               median(f->usual_p99, n));
        fflush(stdout);
}

TEST(time_to_park_and_bring_back, .n_loops = 2, .timeout_sec = 600) {
        const char *card = _i ? "cuda:1" : "ascend:6";
        struct daemon *d =
                DAEMON_START(.model = _i ? SIM_CUDA : "910b", .log_level = "warning",
                             .config = format("[Heap card]\nDevice=%s\n[Heap host]\nDevice=host\n",
                                              card));
        struct child *neighbour = child_start(be_neighbour, NULL);
        size_t n_rounds = bench_is_full ? ROUNDS_MAX : 1;
        shmc *c = daemon_connect(d);
        shmc_set *s = OPEN_DRAFT(c, "model", .heap = "card", .flags = SHMC_BUILD);
        struct figures figures[N_WORKS];
        shmc_buffer *buffers[N_BUFFERS];

        for (size_t i = 0; i < N_BUFFERS; i++) {
                add_filled(s, keys[i], buffer_size(), i + 1, NULL);
                buffers[i] = ALLOC(c, buffer_size(), .heap = "card", .flags = SHMC_DEDICATED);
                fill(buffers[i], i + 1);
        }
        commit_and_close(s);

        for (size_t round = 0; round < n_rounds; round++)
                for (int work = 0; work < N_WORKS; work++) {
                        settle(c, card);
                        figures[work].ours[round] = time_ours(c, work);
                        settle(c, card);
                        figures[work].by_hand[round] = time_by_hand(c, work, buffers);
                }
        for (size_t round = 0; round < n_rounds; round++)
                for (int work = 0; work < N_WORKS; work++) {
                        uint32_t usec;

                        meet(neighbour);
                        usec = time_ours(c, work);
                        figures[work].p99[round] = hear_p99(neighbour);
                        settle(c, card);
                        meet(neighbour);
                        usleep(usec);
                        figures[work].usual_p99[round] = hear_p99(neighbour);
                }

        s = OPEN_VERSION(c, "model", .heap = "card");
        for (size_t i = 0; i < N_BUFFERS; i++) {
                ASSERT_FILLED(buffer_of(s, keys[i]), i + 1);
                ASSERT_FILLED(buffers[i], i + 1);
        }
        for (int work = 0; work < N_WORKS; work++)
                print_figures(_i ? "CUDA" : "Ascend", work, &figures[work], n_rounds);
        shmc_set_close(s);
        shmc_release_many(N_BUFFERS, buffers);
        shmc_disconnect(c);
}
