/* SPDX-License-Identifier: MIT */

/* Another user, with work_count busy connections. In a step they share work_size rounds. */

#include <pthread.h>
#include <stdatomic.h>
#include <sys/fsuid.h>

#include "bench/workers/shmd.h"

#define OTHER_UID 65534
#define BUFFER_SIZE 64
#define STACK_SIZE (256 * KIB)

static pthread_barrier_t barrier;
static atomic_size_t n_rounds;
static size_t batch_size;
static uint64_t sizes[SHMC_BATCH_MAX];

static void *churn(void *c) {
        shmc_buffer *buffers[SHMC_BATCH_MAX];

        for (;;) {
                pthread_barrier_wait(&barrier);
                while (n_rounds++ < work_size) {
                        must(shmc_alloc_many(c, batch_size, sizes, NULL, buffers));
                        shmc_release_many(batch_size, buffers);
                }
                pthread_barrier_wait(&barrier);
        }
        return NULL;
}

static void gather(size_t n_buffers) {
        pthread_attr_t attributes;
        pthread_t thread;

        if (geteuid() != 0 || seteuid(OTHER_UID) < 0)
                unavailable("only root can act as a second user");
        setfsuid(0); /* the socket's folder is private */

        batch_size = n_buffers;
        for (size_t i = 0; i < n_buffers; i++)
                sizes[i] = BUFFER_SIZE;
        pthread_barrier_init(&barrier, NULL, (unsigned)work_count + 1);
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, STACK_SIZE);
        for (size_t i = 0; i < work_count; i++) {
                connect_to_daemon();
                errno = pthread_create(&thread, &attributes, churn, connection);
                require(errno == 0, "pthread_create");
        }
        /* The connections stay the other user's. LeakSanitizer cannot work with mixed ids. */
        require(seteuid(0) == 0, "seteuid");
}

static void gather_for_batches(void) {
        gather(SHMC_BATCH_MAX);
}

static void gather_for_calls(void) {
        gather(1);
}

static void let_go(void) {
        n_rounds = 0;
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
}

const struct work crowd_works[] = {
        { .name = "crowd-batches", .set_up = gather_for_batches, .step = let_go },
        { .name = "crowd-calls", .set_up = gather_for_calls, .step = let_go },
        {},
};
