/* SPDX-License-Identifier: MIT */

/*
 * guards [--full]
 *
 * What a guard, and sampling at 1 in 1,000, cost on host, as ratios to an ordinary buffer. It
 * starts its own daemon. Without --full it runs once, only to show that it works.
 */

#include <stdio.h>

#include "bench/bench.h"

#define RUN_LENGTH 1000 /* so each run has exactly one sampled guard */
#define ROUNDS_MAX 400
#define USEC_PER_SIZE (4 * USEC_PER_SEC)

enum {
        PLAIN,
        SAMPLED,
        GUARDED,
        N_KINDS
};

static const char *const heaps[N_KINDS] = { "plain", "sampled", "guarded" };

static shmc_buffer *allocate_and_fill(shmc *c, int kind, uint64_t size) {
        shmc_buffer *b = ALLOC(c, size, .heap = heaps[kind]);

        memset(shmc_buffer_address(b), 1, size);
        return b;
}

static int run_length(int kind) {
        return !bench_is_full ? 10 : kind == GUARDED ? RUN_LENGTH / 10 : RUN_LENGTH;
}

/* Microseconds per buffer, up to when the daemon has seen the last release. */
static double time_run(shmc *c, int kind, uint64_t size) {
        uint64_t start = now_usec();
        int n = run_length(kind);

        for (int i = 0; i < n; i++)
                shmc_release(allocate_and_fill(c, kind, size));
        heap_info(c, heaps[kind]);
        return (double)(now_usec() - start) / n;
}

static uint64_t shared_bytes(void) {
        const char *line = strstr(read_file("/proc/self/smaps_rollup"), "Pss_Shmem:");

        ASSERT(line, "the kernel does not tell how much shared memory is mapped");
        return strtoull(strchr(line, ':') + 1, NULL, 10) * KIB;
}

/* Bytes of shared pages per live buffer. */
static double weigh(shmc *c, int kind, uint64_t size) {
        shmc_buffer *buffers[RUN_LENGTH];
        int n = run_length(kind);
        uint64_t bytes;

        ASSERT_OK(shmc_sync(c));
        bytes = shared_bytes();
        for (int i = 0; i < n; i++)
                buffers[i] = allocate_and_fill(c, kind, size);
        bytes = shared_bytes() - bytes;
        shmc_release_many((size_t)n, buffers);
        return (double)bytes / n;
}

static int compare_doubles(const void *a, const void *b) {
        return (*(const double *)a > *(const double *)b) -
               (*(const double *)a < *(const double *)b);
}

static void measure(shmc *c, uint64_t size) {
        static double usec[N_KINDS][ROUNDS_MAX], ratios[N_KINDS][ROUNDS_MAX];
        uint64_t deadline;
        double bytes[N_KINDS];
        size_t n = 0;

        for (int kind = 0; kind < N_KINDS; kind++)
                bytes[kind] = weigh(c, kind, size);

        /* The order changes, so that no kind always pays for the guarded run's clean-up. */
        deadline = now_usec() + USEC_PER_SIZE;
        do {
                int first = n % 2 ? SAMPLED : PLAIN;

                usec[first][n] = time_run(c, first, size);
                usec[!first][n] = time_run(c, !first, size);
                usec[GUARDED][n] = time_run(c, GUARDED, size);
                for (int kind = 0; kind < N_KINDS; kind++)
                        ratios[kind][n] = usec[kind][n] / usec[PLAIN][n];
        } while (++n < ROUNDS_MAX && bench_is_full && now_usec() < deadline);

        for (int kind = 0; kind < N_KINDS; kind++) {
                qsort(usec[kind], n, sizeof(double), compare_doubles);
                qsort(ratios[kind], n, sizeof(double), compare_doubles);
                printf("{\"size\": %" PRIu64 ", \"kind\": \"%s\", \"usec\": %.1f, "
                       "\"time_ratio\": %.3f, \"quartiles\": [%.3f, %.3f], \"bytes\": %.0f, "
                       "\"bytes_ratio\": %.3f, \"rounds\": %zu}\n",
                       size, heaps[kind], usec[kind][n / 2], ratios[kind][n / 2],
                       ratios[kind][n / 4], ratios[kind][n * 3 / 4], bytes[kind],
                       bytes[kind] / bytes[PLAIN], n);
        }
}

TEST(cost_of_guards) {
        static const uint64_t sizes[] = { 64, 1000, 100000 };
        shmc *c = daemon_connect(DAEMON_START(.config = "[Heap plain]\n"
                                                        "[Heap sampled]\nGuardSample=1000\n"
                                                        "[Heap guarded]\nGuard=yes\n"));

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
                measure(c, sizes[i]);
        fflush(stdout);
        shmc_disconnect(c);
}
