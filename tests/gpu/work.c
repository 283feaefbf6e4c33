/* SPDX-License-Identifier: MIT */

/* Memory is not taken from under queued work. The simulators do such work only when it is waited
 * for, so what a second reference finds tells whether the library waited. */

#include <dlfcn.h>
#include <pthread.h>

#include "tests/cuda/fixture.h"
#include "tests/sim/ascend/abi.h"
#include "tests/support/sets.h"

#define LOCAL 2 /* the runtime's number for the heap's card */
#define MARK 42

#define ACL_OK(function, ...) \
        ASSERT_EQ(((__typeof__(function) *)symbol_in("libascendcl.so", #function))(__VA_ARGS__), 0)

static const char *const models[] = { SIM_CUDA, "910b", "gva-v2" };
#define N_MOVABLE 2 /* the first ones can suspend a set */

static bool is_cuda;
static const char *heap;
static shmc *c;
static void *stream;

static void *symbol_in(const char *library, const char *name) {
        void *handle = dlopen(library, RTLD_NOW), *symbol = handle ? dlsym(handle, name) : NULL;

        ASSERT(symbol, "%s", dlerror());
        return symbol;
}

static void end(void *unused) {
        shmc_disconnect(c);
        sim_assert_no_violations();
}

/* Plays an application that has the card open. */
static void start(int model) {
        DAEMON_START(.model = models[model],
                     .config = "[Device cuda]\nUserAccess=all\n[Device ascend]\nUserAccess=all\n");
        is_cuda = model == 0;
        heap = is_cuda ? "@cuda:1" : "@ascend:6";
        c = CONNECT();
        test_defer(end, NULL);
        if (is_cuda) {
                use_device(LOCAL);
        } else {
                ACL_OK(aclInit, NULL);
                ACL_OK(aclrtSetDevice, LOCAL);
        }
}

static void queue_mark(void *address) {
        if (is_cuda)
                CU_OK(cuMemsetD8Async, (uintptr_t)address, MARK, 1, NULL);
        else
                ACL_OK(aclrtMemsetAsync, address, 1, MARK, 1, NULL);
}

static bool is_marked(shmc_buffer *b) {
        uint8_t byte = 0;

        ASSERT_OK(shmc_read(b, 0, &byte, 1));
        return byte == MARK;
}

static unsigned long count_waits(void) {
        return count_calls(is_cuda ? "cuCtxSynchronize" : "aclrtSynchronizeDevice");
}

static void make_pytorchs_stream(void *current) {
        void (*set)(void *) =
                symbol_in(build_path("tests/gpu/.libs/libtorch_cuda.so"), "set_current_stream");

        set(current);
}

static void begin_capture_on(unsigned cuda_flags) {
        if (is_cuda) {
                CU_OK(cuStreamCreate, (CUstream *)&stream, cuda_flags);
                CU_OK(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        } else {
                ACL_OK(aclrtCreateStream, &stream);
                ACL_OK(aclmdlRICaptureBegin, stream, 0);
        }
}

/* As torch.cuda.graph() does. */
static void begin_capture(void) {
        begin_capture_on(CU_STREAM_NON_BLOCKING);
        make_pytorchs_stream(stream);
}

/* Fails if it was spoiled. */
static void end_capture(void) {
        void *graph;

        if (is_cuda)
                CU_OK(cuStreamEndCapture, stream, (CUgraph *)&graph);
        else
                ACL_OK(aclmdlRICaptureEnd, stream, &graph);
}

static uint64_t count_buffers(void) {
        return heap_info(c, heap).n_buffers;
}

/* Work that stays queued until the whole card is waited for. */
static shmc_buffer *new_witness(void) {
        shmc_buffer *b = ALLOC(c, 1, .heap = heap, .flags = SHMC_DEDICATED);

        queue_mark(shmc_buffer_address(b));
        return b;
}

static shmc_set *new_draft(uint64_t flags) {
        shmc_set *s = OPEN_DRAFT(c, "net", .heap = heap, .flags = SHMC_REPLACE | flags);

        ASSERT_OK(shmc_set_add(s, "a", set_alloc(s, 1), 0, 1, NULL));
        ASSERT_OK(shmc_set_add(s, "b", set_alloc(s, 1), 0, 1, NULL));
        return s;
}

TEST(the_next_owner_meets_no_work_of_the_last, .n_loops = ARRAY_SIZE(models)) {
        shmc_buffer *b;
        void *address;

        start(_i);
        b = ALLOC(c, 100, .heap = heap);
        address = shmc_buffer_address(b);
        queue_mark(address);
        shmc_release(b);

        b = ALLOC(c, 100, .heap = heap, .flags = SHMC_ZERO);
        ck_assert_ptr_eq(shmc_buffer_address(b), address);
        if (is_cuda)
                CU_OK(cuCtxSynchronize);
        else
                ACL_OK(aclrtSynchronizeDevice);
        ASSERT_FILLED(b, 0);
        shmc_release(b);
}

TEST(a_batch_waits_once_for_each_card, .n_loops = ARRAY_SIZE(models)) {
        shmc_buffer *buffers[6];

        start(_i);
        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
                buffers[i] = i % 3 == 0 ? new_witness()
                                        : ALLOC(c, 1,
                                                .heap = i % 3 == 1 ? "@host"
                                                        : is_cuda  ? "@cuda:0"
                                                                   : "@ascend:0");
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        ASSERT_EQ(count_waits(), 2);
        ASSERT_EQ(count_buffers(), 0);
}

TEST(what_needs_no_wait_makes_none, .n_loops = N_MOVABLE) {
        shmc_buffer *own, *others[4];
        shmc_set *s;

        start(_i);
        own = ALLOC(c, 1, .heap = heap);
        others[0] = ALLOC(c, 1, .heap = "@host");
        others[1] = ALLOC(c, 1, .heap = heap, .flags = SHMC_NO_SYNC);
        others[2] = IMPORT(c, EXPORT(own), .flags = SHMC_NO_SYNC);
        others[3] = IMPORT(c, EXPORT(own), .flags = SHMC_NO_MAP);
        for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
                ASSERT_OK(shmc_buffer_wait(others[i]));
                shmc_release(others[i]);
        }
        s = new_draft(SHMC_NO_SYNC);
        ASSERT_OK(shmc_set_commit(s));
        ASSERT_OK(shmc_set_resume(s, NULL));
        ASSERT_OK(shmc_set_suspend(s));
        ASSERT_OK(shmc_set_resume(s, NULL));
        shmc_set_close(s);

        s = OPEN_VERSION(c, "net", .heap = heap);
        ASSERT_OK(shmc_set_resume(s, SHMC_OPTIONS(set, .flags = SHMC_NO_SYNC)));
        ASSERT_EQ(count_waits(), 0);
        ASSERT_OK(shmc_set_suspend(s));
        shmc_set_close(s);
        ASSERT_EQ(count_waits(), 1);
        ASSERT_FAILS(shmc_buffer_wait(NULL), -EINVAL, "NULL");
        shmc_release(own);
}

TEST(a_commit_publishes_what_was_queued, .n_loops = ARRAY_SIZE(models)) {
        shmc_set *s;

        start(_i);
        s = new_draft(0);
        queue_mark(shmc_set_find(s, "b")->address);
        ASSERT_OK(shmc_set_commit(s));
        ck_assert(is_marked(buffer_of(s, "b")));
        shmc_set_close(s);
}

enum step {
        DISCARD,
        CLOSE,
        COMMIT,
        SUSPEND,
        RESUME,
        N_STEPS
};

static shmc_set *set_before(enum step step) {
        shmc_set *s = new_draft(0);

        if (step != DISCARD && step != COMMIT)
                ASSERT_OK(shmc_set_commit(s));
        return s;
}

static int take(enum step step, shmc_set **s) {
        if (step == DISCARD || step == CLOSE) {
                *s = shmc_set_close(*s);
                return 0;
        }
        return step == COMMIT    ? shmc_set_commit(*s)
               : step == SUSPEND ? shmc_set_suspend(*s)
                                 : shmc_set_resume(*s, NULL);
}

TEST(each_step_of_a_set_waits_once, .n_loops = N_MOVABLE * N_STEPS) {
        shmc_buffer *witness;
        unsigned long before;
        shmc_set *s;

        start(_i / N_STEPS);
        s = set_before(_i % N_STEPS);
        witness = new_witness();
        before = count_waits();
        ASSERT_OK(take(_i % N_STEPS, &s));
        ASSERT_EQ(count_waits() - before, 1);
        ck_assert(is_marked(witness));
        shmc_set_close(s);
        shmc_release(witness);
}

TEST(a_capture_puts_a_close_off_and_refuses_the_rest, .n_loops = N_MOVABLE * N_STEPS) {
        enum step step = _i % N_STEPS;
        shmc_set *s;
        void *address;

        start(_i / N_STEPS);
        s = set_before(step);
        address = shmc_set_find(s, "a")->address;
        begin_capture();
        if (step == DISCARD || step == CLOSE)
                take(step, &s);
        else
                ASSERT_FAILS(take(step, &s), -EAGAIN, "being captured");
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(touch(address, step == COMMIT), 0);
        end_capture();

        if (s)
                ASSERT_OK(take(step, &s));
        shmc_set_close(s);
        s = OPEN_DRAFT(c, "net", .heap = heap, .flags = SHMC_REPLACE);
        ASSERT_EQ(touch(address, false), -ENXIO);
        shmc_set_close(s);
}

static void *synchronize(void *unused) {
        ASSERT_OK(shmc_sync(c));
        return NULL;
}

/* Each of the calls that catch up. Another thread's, during the capture, must not. */
TEST(a_capture_puts_a_release_off, .n_loops = N_MOVABLE * 4, .tags = "threads") {
        shmc_buffer *host, *b;
        pthread_t thread;
        shmc *other;

        start(_i / 4);
        other = CONNECT();
        host = ALLOC(c, 1, .heap = "@host");
        b = new_witness();
        begin_capture();
        ASSERT_FAILS(shmc_buffer_wait(b), -EAGAIN, "being captured");
        shmc_release(b);
        shmc_release(ALLOC(c, 1, .heap = heap));
        ASSERT_EQ(pthread_create(&thread, NULL, synchronize, NULL), 0);
        ASSERT_EQ(pthread_join(thread, NULL), 0);
        ASSERT_EQ(count_buffers(), 2);
        end_capture();

        if (_i % 4 == 0)
                ASSERT_OK(shmc_sync(c));
        else if (_i % 4 == 1)
                shmc_release(TAKE(host));
        else if (_i % 4 == 2)
                shmc_disconnect(TAKE(other));
        else
                ASSERT_ALLOC_FAILS(c, 1, -ENOENT, "missing", .heap = "missing");
        ASSERT_EQ(count_buffers(), 0);
        shmc_release(host);
        shmc_disconnect(other);
}

static void use_the_host(struct child *parent, void *argument) {
        shmc *own = CONNECT();

        shmc_release(ALLOC(own, 1, .heap = "@host"));
        ASSERT_OK(shmc_sync(own));
        shmc_disconnect(own);
}

TEST(a_child_leaves_alone_what_its_parent_put_off, .n_loops = N_MOVABLE) {
        shmc_buffer *b;
        shmc_set *s;

        start(_i);
        s = new_draft(0);
        b = new_witness();
        begin_capture();
        shmc_release(b);
        shmc_set_close(s);
        child_join(child_start(use_the_host, NULL));
        ASSERT_EQ(count_buffers(), 3);
        end_capture();
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(count_buffers(), 0);
}

/* Without PyTorch: on CUDA by a blocking stream, or by the one that the free names. */
TEST(a_capture_puts_a_free_off, .n_loops = N_MOVABLE * 2) {
        void *address;

        start(_i / 2);
        ASSERT_OK(shmc_torch_begin(c, SHMC_OPTIONS(alloc, .heap = heap, .flags = SHMC_DEDICATED)));
        address = shmc_torch_alloc(1, LOCAL, NULL);
        ASSERT_OK(shmc_torch_end());
        queue_mark(address);
        begin_capture_on(_i % 2 ? CU_STREAM_NON_BLOCKING : 0);
        shmc_torch_free(address, 1, LOCAL, _i % 2 ? stream : NULL);
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(count_buffers(), 1);
        end_capture();
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(count_buffers(), 0);
}

/* CUDA cannot tell of this one. It is spoiled, as by cudaDeviceSynchronize(), but nothing else. */
TEST(an_unknown_capture_still_keeps_the_memory) {
        shmc_buffer *b;
        CUgraph graph;

        start(0);
        b = new_witness();
        begin_capture_on(CU_STREAM_NON_BLOCKING);
        shmc_release(b);
        ASSERT_EQ(count_buffers(), 1);
        ASSERT_EQ(CU(cuStreamEndCapture, stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(count_buffers(), 0);
}

TEST(memory_stays_while_the_wait_cannot_be_made, .n_loops = N_MOVABLE) {
        shmc_buffer *b;

        start(_i);
        b = new_witness();
        SIMCTL("fail",
               format("%s:pid=%d", is_cuda ? "cuCtxPushCurrent_v2" : "aclrtSetDevice", getpid()));
        shmc_release(b);
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(count_buffers(), 1);
        SIMCTL("lift");
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(count_buffers(), 0);
}

/* Also when a release in between was the one to hear of it. */
TEST(failed_work_is_not_committed, .n_loops = 2) {
        shmc_buffer *b;
        shmc_set *s;

        start(1);
        s = new_draft(0);
        b = ALLOC(c, 1, .heap = heap);
        queue_mark((char *)shmc_buffer_address(b) + GIB);
        if (_i)
                b = shmc_release(b);
        ASSERT_FAILS(shmc_set_commit(s), -EIO, "507015");
        ASSERT_EQ(count_buffers(), 2 + !_i);
        ASSERT_OPEN_FAILS(c, "net", -ENOENT, .heap = heap);
        shmc_set_close(s);
        shmc_release(b);
}

TEST(the_threads_own_ascend_context_is_waited_for) {
        shmc_buffer *standard, *own;
        void *context;

        start(1);
        standard = new_witness();
        ACL_OK(aclrtCreateContext, &context, LOCAL);
        own = new_witness();
        ASSERT_OK(shmc_buffer_wait(own));
        ck_assert(is_marked(standard) && is_marked(own));
        shmc_release(standard);
        shmc_release(own);
}
