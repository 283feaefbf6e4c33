/* SPDX-License-Identifier: MIT */

/*
 * restart [--full]
 *
 * The milliseconds from starting a front end to its first answer, with 100,000 buffers on host,
 * and how large the saved state is. It starts its own daemon. Without --full it uses few buffers,
 * only to show that it works.
 */

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "bench/bench.h"

#define BATCH 1000
#define ROUNDS_MAX 15

static uint64_t children_cpu_usec(void) {
        struct rusage usage;

        ASSERT_SYS(getrusage(RUSAGE_CHILDREN, &usage));
        return (uint64_t)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * USEC_PER_SEC +
               (uint64_t)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

static void measure(struct daemon *d, shmc *c, const char *what, size_t n_buffers) {
        uint32_t wall[ROUNDS_MAX], cpu[ROUNDS_MAX];
        uint64_t state_size = 0;
        size_t n = bench_is_full ? ROUNDS_MAX : 1, middle = n / 2;

        daemon_end_front(d, SIGKILL);
        for (size_t i = 0; i < n; i++) {
                uint64_t cpu_start = children_cpu_usec(), start = now_usec();
                struct msg_status status;

                daemon_start(d);
                status = daemon_status(c);
                wall[i] = (uint32_t)(now_usec() - start);
                daemon_end_front(d, SIGKILL);
                cpu[i] = (uint32_t)(children_cpu_usec() - cpu_start);
                ASSERT_EQ(status.n_buffers, n_buffers);
                state_size = status.state_size;
        }
        daemon_start(d);

        qsort(wall, n, sizeof(*wall), compare_u32);
        qsort(cpu, n, sizeof(*cpu), compare_u32);
        printf("{\"state\": \"%s\", \"buffers\": %zu, \"median\": %.1f, \"worst\": %.1f, "
               "\"cpu\": %.1f, \"state_size\": %" PRIu64 "}\n",
               what, n_buffers, wall[middle] / 1e3, wall[n - 1] / 1e3, cpu[middle] / 1e3,
               state_size);
}

static void allocate(shmc *c, shmc_buffer *buffers[BATCH]) {
        uint64_t sizes[BATCH];

        for (size_t i = 0; i < BATCH; i++)
                sizes[i] = 64 + i;
        /* This process forks to start each front end, and a fork takes time for each mapped buffer.
         */
        ASSERT_OK(shmc_alloc_many(
                c, BATCH, sizes,
                SHMC_OPTIONS(alloc, .label = "a usual label", .flags = SHMC_NO_MAP), buffers));
}

/* Replaces buffers until the state is near the size at which it is compacted. It goes on growing
 * during a compaction, so that size lies some way below its peak. */
static void outdate(shmc *c, shmc_buffer **buffers, size_t n_buffers) {
        uint64_t size = 0, peak = 0;

        for (size_t i = 0; peak == 0 || size < peak / 5 * 4; i = (i + BATCH) % n_buffers) {
                uint64_t last = size;

                shmc_release_many(BATCH, buffers + i);
                allocate(c, buffers + i);
                size = daemon_status(c).state_size;
                if (size < last && peak != 0)
                        break;
                if (size < last)
                        peak = last;
        }
}

TEST(time_to_serve_again, .timeout_sec = 600) {
        size_t n_buffers = bench_is_full ? 100 * BATCH : BATCH;
        shmc_buffer **buffers = test_alloc(n_buffers * sizeof(shmc_buffer *));
        char(*tokens)[SHMC_TOKEN_MAX] = test_alloc(BATCH * sizeof(*tokens));
        struct daemon *d = DAEMON_START(.split = true, .log_level = "warning");
        shmc *c = daemon_connect(d);

        for (size_t i = 0; i < n_buffers; i += BATCH)
                allocate(c, buffers + i);
        measure(d, c, "just allocated", n_buffers);
        outdate(c, buffers, n_buffers);
        measure(d, c, "shortly before compaction", n_buffers);
        for (size_t i = 0; i < n_buffers; i += BATCH)
                ASSERT_OK(shmc_export_many(BATCH, buffers + i, NULL, tokens));
        measure(d, c, "with a token for each buffer too", n_buffers);

        fflush(stdout);
        shmc_release_many(n_buffers, buffers);
        shmc_disconnect(c);
}
