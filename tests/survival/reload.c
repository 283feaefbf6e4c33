/* SPDX-License-Identifier: MIT */

/* A changed configuration takes effect alike by SIGHUP, in loop 0, and by a restart. */

#include <signal.h>

#include "tests/survival/rig.h"

static void apply(struct daemon *d, shmc *c, const char *config, bool restart) {
        configure(d, config);
        if (restart)
                daemon_restart(d, SIGKILL);
        else
                hang_up(c);
}

TEST(heaps_come_change_and_go, .n_loops = 2) {
        struct daemon *d = daemon_start(daemon_for_device(
                0, "[Heap grows]\nMaxSize=2M\n[Heap unused]\nMode=0600\n[Heap used]\nMode=0600\n"));
        shmc *c = CONNECT();
        shmc_buffer *b = ALLOC(c, 100, .heap = "used");

        CREATE_HEAP(c, "made");
        fill(b, 1);
        apply(d, c, "[Heap grows]\nMaxSize=8M\nGuard=yes\n[Heap new]\nMode=0660\n", _i);
        ASSERT_EQ(heap_info(c, "grows").max_size, 8 * MIB);
        ASSERT_EQ(heap_info(c, "grows").flags, SHMC_GUARD);
        ASSERT_EQ(heap_info(c, "new").mode, 0660);
        ASSERT_EQ(heap_info(c, "made").n_buffers, 0);
        ASSERT_ALLOC_FAILS(c, 1, -ENOENT, "unused", .heap = "unused");

        /* One that is in use stays for as long as it is. */
        daemon_wait_for_log(d, "used is no longer configured");
        ASSERT_EQ(heap_info(c, "used").used, 100);
        ASSERT_FILLED(b, 1);
        shmc_release(b);
        ASSERT_OK(shmc_sync(c));
        apply(d, c, "", _i);
        ASSERT_ALLOC_FAILS(c, 1, -ENOENT, "used", .heap = "used");
        shmc_disconnect(c);
}

TEST(lowered_limit_frees_nothing_and_refuses_growth, .n_loops = 2 * 4) {
        static const struct {
                const char *config, *words;
                int code;
        } cases[] = {
                { "[Heap h]\nMaxSize=10M\n", "", -EDQUOT },
                { "[Heap h]\nMode=0600\n[Device host]\nCapacity=10M\n", "", 0 },
                { "[Heap h]\nMode=0600\n[Limits]\nBuffers=1\n", "Buffers", -EDQUOT },
                { "[Device host]\nUserQuota=10M\n", "", -EDQUOT },
        };
        struct daemon *d = daemon_start(daemon_for_device(0, "[Heap h]\nMode=0600\n"));
        const char *heap = _i / 2 == 3 ? NULL : "h";
        shmc *c = CONNECT();
        shmc_buffer *held[2], *b;
        int r;

        for (size_t i = 0; i < 2; i++)
                held[i] = ALLOC(c, 9 * MIB, .heap = heap);
        ASSERT_OK(shmc_write(held[1], 0, "kept", 5));
        apply(d, c, cases[_i / 2].config, _i % 2);

        ASSERT_EQ(heap_info(c, heap).used, 18 * MIB);
        b = IMPORT(c, EXPORT(held[1]));
        ck_assert_str_eq(shmc_buffer_address(b), "kept");
        shmc_release(b);
        for (size_t i = 0; i < 2; i++) {
                r = shmc_alloc(c, 9 * MIB, SHMC_OPTIONS(alloc, .heap = heap), &b);
                /* A capacity is the limit of the device, and also the default for its heaps. */
                ASSERT_FAILS(r,
                             cases[_i / 2].code
                                     ?: r == -ENOMEM ? r
                                                     : -EDQUOT,
                             cases[_i / 2].words);
                shmc_release(held[i]);
        }
        shmc_release(ALLOC(c, 9 * MIB, .heap = heap));
        shmc_disconnect(c);
}

static void wait_for_more(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        ALLOC(c, 2 * MIB, .heap = "h");
        meet(parent);
        ALLOC(c, MIB, .heap = "h", .wait_usec = SHMC_FOREVER);
}

TEST(raised_quota_serves_who_waits, .n_loops = 2) {
        struct daemon *d = daemon_start(daemon_for_device(0, "[Heap h]\nMaxSize=2M\n"));
        struct child *child = child_start(wait_for_more, NULL);
        shmc *c = CONNECT();

        meet(child);
        wait_until_asleep(child->pid);
        apply(d, c, "[Heap h]\nMaxSize=8M\n", _i);
        child_join(child);
        shmc_disconnect(c);
}

static void be_shut_out(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        shmc_buffer *b = ALLOC(c, 100, .heap = "h");
        const char *token = EXPORT(b);

        fill(b, 1);
        meet(parent);
        hear(parent);
        ASSERT_ALLOC_FAILS(c, 100, -EACCES, "0600", .heap = "h");
        ASSERT_IMPORT_FAILS(c, token, -EACCES, "0600");
        ASSERT_FILLED(b, 1);
        ASSERT_OK(shmc_check(b));
}

TEST(new_mode_shuts_out_but_takes_nothing_away, .n_loops = 2) {
        struct daemon *d = daemon_start(daemon_for_device(0, "[Heap h]\nMode=0666\n"));
        struct child *child = child_start_as((struct identity){ .uid = 4711 }, be_shut_out, NULL);
        shmc *c = CONNECT();

        meet(child);
        apply(d, c, "[Heap h]\nMode=0600\n", _i);
        ASSERT_EQ(heap_info(c, "h").n_buffers, 1);
        tell(child, "try");
        child_join(child);
        shmc_disconnect(c);
}

static int keep_segment(const struct msg_buffer_row *row, const struct msg_holder holders[],
                        void *userdata) {
        *(uint64_t *)userdata = row->segment;
        return 0;
}

/* Keeps a new buffer until the test ends, and returns its segment. */
static uint64_t segment_of_next_buffer(shmc *c) {
        shmc_buffer *b = ALLOC(c, 100, .heap = "h");
        uint64_t segment = 0;

        EXPORT(b, .flags = SHMC_HOLD);
        shmc_release(b);
        ASSERT_OK(inspect_buffers(c, "h", keep_segment, &segment));
        return segment;
}

TEST(segments_take_no_new_buffers_once_access_has_changed, .n_loops = 2 * N_DEVICES) {
        static const char *const changes[] = { "Mode=0660", "Mode=0660\nGroup=4712",
                                               "Mode=0660\nGroup=4712\nOwner=4711" };
        struct daemon *d = daemon_start(daemon_for_device(_i / 2, "[Heap h]\nMode=0666\n"));
        shmc *c = CONNECT();
        uint64_t last = segment_of_next_buffer(c), next;

        apply(d, c, "[Heap h]\nMode=0666\nMaxSize=1G\n", _i % 2);
        ASSERT_EQ(segment_of_next_buffer(c), last);
        for (size_t i = 0; i < ARRAY_SIZE(changes); i++, last = next) {
                apply(d, c, format("[Heap h]\n%s\n", changes[i]), _i % 2);
                daemon_restart(d, SIGKILL); /* which must not forget it */
                next = segment_of_next_buffer(c);
                ck_assert_uint_gt(next, last);
        }
        shmc_disconnect(c);
}

TEST(wrong_file_leaves_the_old_settings_in_force) {
        /* The last is wrong only because the heap has memory. */
        static const char *const mistakes[] = { "MaxSize=lots", "Colour=blue", "Device=ascend:0" };
        struct daemon *d = daemon_start(daemon_for_device(0, "[Heap h]\nMaxSize=2M\n"));
        shmc *c = CONNECT();
        shmc_buffer *b = ALLOC(c, 100, .heap = "h");

        for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
                apply(d, c,
                      format("[Limits]\nBuffers=1\n[Heap new]\nMode=0600\n[Heap "
                             "h]\nMode=0666\n%s\n",
                             mistakes[i]),
                      false);
                ASSERT_EQ(count_occurrences(daemon_log(d), "old settings stay in force"), i + 1);
                ASSERT_EQ(count_occurrences(daemon_log(d), d->config_path), i + 1);
                ASSERT_EQ(heap_info(c, "h").max_size, 2 * MIB);
                ASSERT_EQ(heap_info(c, "h").mode, 0600);
                ASSERT_ALLOC_FAILS(c, 1, -ENOENT, "new", .heap = "new");
                shmc_release(ALLOC(c, 100, .heap = "h"));
        }

        /* Nor does one that stops a new front end cost anything. */
        configure(d, "[Heap h]\nMaxSize=lots\n");
        daemon_end_front(d, SIGKILL);
        ASSERT_EQ(daemon_try_start(d), 78);
        configure(d, "[Heap h]\nMaxSize=4M\n");
        daemon_start(d);
        ASSERT_EQ(heap_info(c, "h").used, 100);
        ASSERT_ALLOC_FAILS(c, 1, -ENOENT, "new", .heap = "new");
        shmc_release(b);
        shmc_disconnect(c);
}
