/* SPDX-License-Identifier: MIT */

/* The library inside a process that has its own use for CUDA. */

#include <pthread.h>

#include "tests/cuda/fixture.h"

#define LOCAL 2 /* what a process calls cuda:1 by default */
#define N_THREADS 4

static void *work_on_the_card(void *c) {
        shmc_buffer *b = ALLOC(c, 70001, .heap = "card", .flags = SHMC_DEDICATED);

        ASSERT_FILLED(b, 0);
        fill(b, 1);
        ASSERT_FILLED(b, 1);
        shmc_release(b);
        return NULL;
}

/* With no context, with the card's own, and with another card's. */
TEST(threads_context_is_left_as_it_was, .n_loops = 3) {
        shmc *c = daemon_connect(card_daemon());
        CUcontext before = _i == 0 ? NULL : use_device(_i == 1 ? LOCAL : 0), popped;
        unsigned mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

        work_on_the_card(c);
        SIMCTL("fail", format("cuMemMap:once:pid=%d", getpid()));
        ASSERT_ALLOC_FAILS(c, 1, -EIO, "cuMemMap", .heap = "card", .flags = SHMC_DEDICATED);

        ck_assert_ptr_eq(current_context(), before);
        if (before)
                CU_OK(cuCtxPopCurrent_v2, &popped);
        ck_assert_ptr_null(current_context());
        CU_OK(cuThreadExchangeStreamCaptureMode, &mode);
        ASSERT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
        finish(c);
}

static bool is_active(CUdevice device) {
        unsigned flags;
        int active;

        CU_OK(cuDevicePrimaryCtxGetState, device, &flags, &active);
        return active;
}

TEST(library_holds_one_reference_to_one_primary_context) {
        shmc *c = daemon_connect(card_daemon());

        work_on_the_card(c);
        for (CUdevice device = 0; device < 4; device++)
                ASSERT_EQ(is_active(device), device == LOCAL);
        CU_OK(cuDevicePrimaryCtxRelease_v2, LOCAL);
        ck_assert(!is_active(LOCAL));
        finish(c);
}

TEST(library_works_after_a_reset) {
        shmc *c = daemon_connect(card_daemon());

        work_on_the_card(c);
        CU_OK(cuDevicePrimaryCtxReset_v2, LOCAL);
        SIMCTL("forget");
        work_on_the_card(c);
        finish(c);
}

TEST(only_finish_waits_for_the_applications_work) {
        shmc *c = daemon_connect(card_daemon());
        shmc_buffer *b = ALLOC(c, 1, .heap = "card", .flags = SHMC_DEDICATED);
        struct error error;
        uint8_t byte;

        use_device(LOCAL);
        CU_OK(cuMemsetD8Async, (uintptr_t)shmc_buffer_address(b), 42, 1, NULL);
        use_device(0);
        ASSERT_EQ(hal_cuda_user.finish(0, NULL, &error), 0);
        ASSERT_OK(shmc_read(b, 0, &byte, 1));
        ASSERT_EQ(byte, 0);

        ASSERT_EQ(hal_cuda_user.finish(LOCAL, NULL, &error), 0);
        ASSERT_OK(shmc_read(b, 0, &byte, 1));
        ASSERT_EQ(byte, 42);
        ASSERT_EQ(hal_cuda_user.finish(4, NULL, &error), -ENODEV);
        shmc_release(b);
        finish(c);
}

/* tests/gpu/work.c has the releases that wait. */
TEST(graph_capture_is_not_spoiled) {
        shmc *c = daemon_connect(card_daemon());
        shmc_buffer *b;
        CUstream stream;
        CUgraph graph;

        use_device(LOCAL);
        CU_OK(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
        CU_OK(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        b = ALLOC(c, 70001, .heap = "card", .flags = SHMC_DEDICATED | SHMC_NO_SYNC);
        fill(b, 1);
        ASSERT_FILLED(b, 1);
        shmc_release(b);
        CU_OK(cuStreamEndCapture, stream, &graph);
        CU_OK(cuStreamDestroy_v2, stream);
        finish(c);
}

TEST(overrun_is_explained_and_the_buffer_still_goes) {
        shmc *c = daemon_connect(card_daemon());
        shmc_buffer *b = ALLOC(c, 512, .heap = "card", .flags = SHMC_GUARD);
        uint8_t byte = 0;

        use_device(LOCAL);
        ASSERT_EQ(CU(cuda_sim_access, (uintptr_t)shmc_buffer_address(b) + 512, &byte, 1,
                     CUDA_SIM_WRITE | CUDA_SIM_FATAL),
                  -EFAULT);
        ASSERT_FAILS(shmc_read(b, 0, &byte, 1), -EIO, "as on a guard");
        shmc_release(b);
        sim_assert_clean_but_for_quarantine();
        shmc_disconnect(c);
}

static void try_the_card(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "forked", .heap = "card", .flags = SHMC_DEDICATED);
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "spawn", .heap = "@cuda:local:0");
        shmc_release(ALLOC(c, 1, .heap = "@host"));
}

/* The library had started the driver, or the application. */
TEST(forked_child_is_told_why_not, .n_loops = 2) {
        shmc *c = daemon_connect(card_daemon());

        if (_i)
                use_device(0);
        else
                work_on_the_card(c);
        child_join(child_start(try_the_card, NULL));
        if (_i) {
                ASSERT_EQ(SIMCTL("violations", "fork").status, 0);
                SIMCTL("forget");
        }
        work_on_the_card(c);
        finish(c);
}

TEST(threads_race_to_start_the_driver, .tags = "threads") {
        shmc *c = daemon_connect(card_daemon());
        pthread_t threads[N_THREADS];

        for (size_t i = 0; i < N_THREADS; i++)
                ASSERT_EQ(pthread_create(&threads[i], NULL, work_on_the_card, c), 0);
        for (size_t i = 0; i < N_THREADS; i++)
                ASSERT_EQ(pthread_join(threads[i], NULL), 0);
        ck_assert(is_active(LOCAL));
        finish(c);
}
