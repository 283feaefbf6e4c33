/* SPDX-License-Identifier: MIT */

/* should_stop(): ending a call that waits, and using the connection from inside one. */

#include <pthread.h>

#include "client/lib/link/wait.h"
#include "tests/support/harness.h"
#include "tests/support/sets.h"

#define SMALL_HEAP "[Heap small]\nMaxSize=16M\n"

static int stop_at_third(void *n_asked) {
        return ++*(int *)n_asked == 3 ? -1 : 0;
}

TEST(stopped_wait_for_room_leaves_no_request_behind) {
        struct daemon *d = DAEMON_START(.config = SMALL_HEAP);
        shmc *owner = daemon_connect(d), *c;
        shmc_buffer *b = ALLOC(owner, 16 * MIB, .heap = "small");
        int n_asked = 3;

        c = CONNECT(.should_stop = stop_at_third, .userdata = &n_asked);
        n_asked = 0;
        ASSERT_ALLOC_FAILS(c, 1, -EINTR, "should_stop", .heap = "small", .wait_usec = SHMC_FOREVER);
        ASSERT_EQ(n_asked, 3);

        ASSERT_OK(shmc_sync(c));
        shmc_release(b);
        shmc_release(ALLOC(c, 16 * MIB, .heap = "small", .wait_usec = PATIENCE_USEC));
        shmc_disconnect(c);
        shmc_disconnect(owner);
}

TEST(connecting_can_be_stopped) {
        struct daemon *d = DAEMON_START();
        size_t n_fds = count_fds(getpid());
        shmc *c = UNTOUCHED_POINTER;
        int n_asked = 2;

        daemon_freeze(d);
        ASSERT_FAILS(shmc_connect(SHMC_OPTIONS(connect, .should_stop = stop_at_third,
                                               .userdata = &n_asked),
                                  &c),
                     -EINTR, "should_stop");
        ck_assert_ptr_eq(c, UNTOUCHED_POINTER);
        ASSERT_EQ(count_fds(getpid()), n_fds);
}

/* Keeps the daemon frozen but for one request each time it is asked, and stops at a chosen one. */
struct stepper {
        struct daemon *d;
        shmc *c;
        bool reads_answer; /* of the request that it stops */
        int n_left;        /* 0 while it does not interfere */
};

static int step(void *userdata) {
        struct stepper *stepper = userdata;
        int n_left = stepper->n_left;
        struct waiter *call;

        if (n_left == 0)
                return 0;
        stepper->n_left = 0;
        call = LIST_FIRST(&stepper->c->waiters, struct waiter, link);
        daemon_thaw(stepper->d);
        if (n_left > 1 || stepper->reads_answer)
                WAIT_UNTIL(shmc_sync(stepper->c) == 0 && call->is_done(stepper->c, call));
        if (n_left > 1)
                daemon_freeze(stepper->d);
        stepper->n_left = n_left - 1;
        return n_left == 1;
}

static struct stepper *new_stepper(bool reads_answer) {
        struct stepper *stepper = test_alloc(sizeof(*stepper));

        *stepper = (struct stepper){ .d = DAEMON_START(), .reads_answer = reads_answer };
        stepper->c = CONNECT(.should_stop = step, .userdata = stepper);
        return stepper;
}

static void stop_at_request(struct stepper *stepper, int nth) {
        daemon_freeze(stepper->d);
        stepper->n_left = nth;
}

/* Before the answer has been read, and after. */
TEST(stopped_allocation_and_import_are_undone, .n_loops = 2) {
        struct stepper *stepper = new_stepper(_i);
        shmc *c = stepper->c;
        shmc_buffer *b = ALLOC(c, 100);
        const char *token = EXPORT(b, .flags = SHMC_ONCE);

        fill(b, 1);
        shmc_release(b);
        stop_at_request(stepper, 1);
        ASSERT_ALLOC_FAILS(c, 9 * MIB, -EINTR, "should_stop");
        stop_at_request(stepper, 1);
        ASSERT_IMPORT_FAILS(c, token, -EINTR, "should_stop");

        b = IMPORT(c, token);
        ASSERT_FILLED(b, 1);
        ASSERT_EQ(heap_info(c, NULL).used, 100);
        shmc_release(b);
        shmc_disconnect(c);
}

/* Likewise, and at each of the commit's requests in turn. */
TEST(stopped_commit_can_be_repeated, .n_loops = 2) {
        struct stepper *stepper = new_stepper(_i);
        shmc *c = stepper->c;
        int nth = 0, r;

        do {
                shmc_set *s = build_sample(OPEN_DRAFT(c, "model", .flags = SHMC_REPLACE), ++nth);

                stop_at_request(stepper, nth);
                r = shmc_set_commit(s);
                stepper->n_left = 0;
                daemon_thaw(stepper->d);
                if (r < 0) {
                        ASSERT_FAILS(r, -EINTR, "should_stop");
                        ASSERT_OK(shmc_set_commit(s));
                }
                assert_sample(s, nth);
                ASSERT_EQ(assert_newest(c, NULL, "model", nth), shmc_set_version(s));
                shmc_set_close(s);
        } while (r < 0);
        ck_assert_int_ge(nth, 3);
        shmc_disconnect(c);
}

/* As a finalizer that runs there would. */
static int release_and_stop(void *userdata) {
        shmc_buffer **b = userdata;
        bool stops = *b;

        *b = shmc_release(*b);
        return stops;
}

TEST(sets_buffer_can_be_released_while_the_set_resumes, .timeout_sec = 20) {
        shmc_buffer *b = NULL;
        shmc_set *s;
        shmc *c;

        DAEMON_START();
        c = CONNECT(.should_stop = release_and_stop, .userdata = &b);
        s = build_sample(OPEN_DRAFT(c, "model", .flags = SHMC_BUILD), 1);
        ASSERT_OK(shmc_set_commit(s));
        b = buffer_of(s, "weight");
        ASSERT_FAILS(shmc_set_resume(s, SHMC_OPTIONS(set, .newer_than = shmc_set_version(s),
                                                     .wait_usec = SHMC_FOREVER)),
                     -EINTR, "should_stop");
        assert_sample(s, 1);
        shmc_set_close(s);
        shmc_disconnect(c);
}

static int release_and_go_on(void *userdata) {
        release_and_stop(userdata);
        return 0;
}

/* On an accelerator, a mapping that is kept for later would pin the heap's memory. */
TEST(waiter_gets_the_room_that_its_own_connection_releases, .n_loops = 2) {
        shmc_buffer *b = NULL;
        shmc_set *s;
        shmc *c;

        DAEMON_START(.model = "910b", .config = SMALL_HEAP "Device=ascend:6\n");
        c = CONNECT(.should_stop = release_and_go_on, .userdata = &b);
        s = OPEN_DRAFT(c, "model", .heap = "small", .flags = SHMC_BUILD,
                       .wait_usec = PATIENCE_USEC);
        b = ALLOC(c, 100, .heap = "small");
        shmc_release(_i ? set_alloc(s, filling(16 * MIB))
                        : ALLOC(c, filling(16 * MIB), .heap = "small", .wait_usec = PATIENCE_USEC));
        shmc_set_close(s);
        shmc_disconnect(c);
}

enum order {
        GO_ON,
        STOP,
        STAY
};

struct caller {
        pthread_t thread;
        shmc *c;
        _Atomic enum order order;
        _Atomic bool was_asked;
        int result;
};

static _Thread_local struct caller *this_caller;

static int follow_order(void *userdata) {
        if (!this_caller)
                return 0;
        this_caller->was_asked = true;
        WAIT_UNTIL(this_caller->order != STAY);
        return this_caller->order == STOP;
}

static void *allocate_patiently(void *argument) {
        shmc_buffer *b = NULL;

        this_caller = argument;
        this_caller->result =
                shmc_alloc(this_caller->c, 100,
                           SHMC_OPTIONS(alloc, .heap = "small", .wait_usec = SHMC_FOREVER), &b);
        shmc_release(b);
        return NULL;
}

static int join(struct caller *caller) {
        ASSERT_EQ(pthread_join(caller->thread, NULL), 0);
        return caller->result;
}

/* The first caller polls for all at the start, and then stays in its callback. */
TEST(each_thread_is_asked_for_itself_and_holds_up_no_other, .tags = "threads") {
        struct caller callers[5] = { { .order = STAY } };
        shmc_buffer *b;
        shmc *c;

        DAEMON_START(.config = SMALL_HEAP);
        c = CONNECT(.should_stop = follow_order);
        b = ALLOC(c, 16 * MIB, .heap = "small");
        for (size_t i = 0; i < ARRAY_SIZE(callers); i++) {
                callers[i].c = c;
                ASSERT_EQ(pthread_create(&callers[i].thread, NULL, allocate_patiently, &callers[i]),
                          0);
        }
        for (size_t i = 0; i < ARRAY_SIZE(callers); i++)
                WAIT_UNTIL(callers[i].was_asked);

        callers[1].order = callers[2].order = STOP;
        ASSERT_EQ(join(&callers[1]), -EINTR);
        ASSERT_EQ(join(&callers[2]), -EINTR);
        shmc_release(b);
        ASSERT_EQ(join(&callers[3]), 0);
        ASSERT_EQ(join(&callers[4]), 0);

        WAIT_UNTIL(heap_info(c, "small").n_buffers == 1);
        callers[0].order = STOP;
        ASSERT_EQ(join(&callers[0]), -EINTR);
        ASSERT_EQ(heap_info(c, "small").n_buffers, 0);
        shmc_disconnect(c);
}
