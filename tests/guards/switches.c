/* SPDX-License-Identifier: MIT */

/* Guards that the program did not ask for. */

#include <signal.h>

#include "tests/guards/probe.h"

static void expect_guard(shmc_buffer *b) {
        ASSERT(is_guarded(b), "the buffer is not guarded");
        ASSERT_EQ(cpu_access(end_of(b) - 1, true), ACCESS_WORKS);
        ASSERT_EQ(cpu_access(end_of(b), true), ACCESS_FORBIDDEN);
}

/* Allocates @n buffers at once, and releases them again. */
static size_t count_guarded(shmc *c, const char *heap, size_t n, uint64_t size) {
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        uint64_t sizes[SHMC_BATCH_MAX] = {};
        size_t n_guarded = 0;

        for (size_t i = 0; i < n; i++)
                sizes[i] = size;
        ASSERT_OK(shmc_alloc_many(c, n, sizes, SHMC_OPTIONS(alloc, .heap = heap), buffers));
        for (size_t i = 0; i < n; i++)
                n_guarded += is_guarded(buffers[i]);
        shmc_release_many(n, buffers);
        return n_guarded;
}

TEST(environment_guards_every_allocation) {
        static const char *const values[] = { "0", "", "1" };
        struct daemon *d = DAEMON_START();

        for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
                bool on = *values[i] == '1';
                shmc_buffer *b;
                shmc *c;

                setenv("SHMC_GUARD", values[i], 1);
                c = daemon_connect(d);
                ASSERT_EQ(count_guarded(c, NULL, 10, 128), on ? 10 : 0);
                b = ALLOC(c, 128, .flags = SHMC_DEDICATED);
                if (on)
                        expect_guard(b);
                shmc_release(b);
                shmc_disconnect(c);
        }
}

TEST(heap_guards_every_allocation) {
        static const char *const heaps[] = { "configured", "created" };
        shmc *c = daemon_connect(DAEMON_START(.config = "[Heap configured]\nGuard=yes\n"));

        CREATE_HEAP(c, "created", .flags = SHMC_GUARD);
        for (size_t i = 0; i < ARRAY_SIZE(heaps); i++) {
                shmc_buffer *b = ALLOC(c, 128, .heap = heaps[i]);

                expect_guard(b);
                shmc_release(b);
                ASSERT_EQ(count_guarded(c, heaps[i], 10, 128), 10);
        }
        ASSERT_EQ(count_guarded(c, NULL, 10, 128), 0);
        shmc_disconnect(c);
}

TEST(sampling_guards_one_in_each_run_at_a_random_place) {
        shmc *c = daemon_connect(DAEMON_START(.config = "[Daemon]\nGuardSample=4\n"
                                                        "[Heap rare]\nGuardSample=1000\n"
                                                        "[Heap never]\nGuardSample=0\n"));
        unsigned places = 0;

        /* Missing a place by chance has odds of 4 * 0.75^100, or 1 in 10^12. */
        for (int run = 0; run < 100; run++) {
                int n_guarded = 0;

                for (unsigned place = 0; place < 4; place++) {
                        shmc_buffer *b = ALLOC(c, 128);

                        if (is_guarded(b)) {
                                expect_guard(b);
                                places |= 1U << place;
                                n_guarded++;
                        }
                        shmc_release(b);
                }
                ASSERT_EQ(n_guarded, 1);
        }
        ASSERT_EQ(places, 0xf);
        ASSERT_EQ(count_guarded(c, "rare", 1000, 128), 1);
        ASSERT_EQ(count_guarded(c, "never", 1000, 128), 0);
        shmc_disconnect(c);
}

TEST(sampled_guard_has_a_canary) {
        struct daemon *d = DAEMON_START(.config = "[Daemon]\nGuardSample=1\n");
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, 100, .label = "sampled");

        invert(b, 100, 1);
        shmc_release(b);
        ASSERT_CONTAINS(daemon_wait_for_log(d, DAMAGE_ENTRY), "\"sampled\" (100 bytes");
        shmc_disconnect(c);
}

TEST(sampled_guards_keep_to_their_share_of_a_heap) {
        shmc *c = daemon_connect(
                DAEMON_START(.config = format("[Heap small]\nGuardSample=1\nMaxSize=%" PRIu64 "\n",
                                              256 * page_size())));

        ASSERT_EQ(count_guarded(c, "small", 1000, 64), 16 * page_size() / (page_size() - 64));
        shmc_disconnect(c);
}

TEST(sampled_guards_keep_to_half_of_a_users_segments) {
        shmc *c = daemon_connect(
                DAEMON_START(.config = "[Daemon]\nGuardSample=1\n[Limits]\nSegments=20\n"));

        ASSERT_EQ(count_guarded(c, NULL, 100, 64), 10);
        shmc_disconnect(c);
}

TEST(full_heap_gives_an_ordinary_buffer_instead) {
        shmc *c =
                daemon_connect(DAEMON_START(.config = "[Heap small]\nGuardSample=1\nMaxSize=8M\n"));
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        size_t n = 0;

        /* Without it there would be no packed segment with room to spare. */
        do
                buffers[n] = ALLOC(c, 64, .heap = "small");
        while (is_guarded(buffers[n++]));
        shmc_release_many(n - 1, buffers);
        buffers[0] = buffers[n - 1];
        buffers[1] = ALLOC(c, 8 * MIB - heap_info(c, "small").reserved, .heap = "small",
                           .flags = SHMC_GUARD);

        ASSERT_ALLOC_FAILS(c, 64, -EDQUOT, "no room", .heap = "small", .flags = SHMC_GUARD);
        ASSERT_EQ(count_guarded(c, "small", 1, 64), 0);
        ASSERT_EQ(count_guarded(c, "small", 10, 64), 0);
        shmc_release_many(2, buffers);
        shmc_disconnect(c);
}

/* The keeper's call, and then the library's. */
TEST(failing_driver_gives_an_ordinary_buffer_instead, .n_loops = 2) {
        const char *rule =
                _i == 0 ? "halMemCreate:once" : format("halMemMap:once:pid=%d", getpid());
        shmc *c = daemon_connect(
                DAEMON_START(.model = "910b",
                             .config = "[Heap card]\nDevice=ascend:6\nGuardSample=1\n"));

        ASSERT_EQ(count_guarded(c, "card", 1, 100), 1);
        ASSERT_EQ(SIMCTL("fail", rule).status, 0);
        ASSERT_EQ(count_guarded(c, "card", 1, 100), 0);
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(heap_info(c, "card").n_buffers, 0);
        sim_assert_no_violations();
        shmc_disconnect(c);
}
