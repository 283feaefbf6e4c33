/* SPDX-License-Identifier: MIT */

/* Driver processes that die, hang or are not up yet, and cards that are dead. */

#include <signal.h>

#include "tests/integration/cards.h"

static struct daemon *new_daemon(const struct vendor *vendor) {
        return DAEMON_NEW(.model = vendor->model, .config = cards_config(vendor), .split = true);
}

static bool has_loaded(pid_t pid, const char *library) {
        return strstr(read_file(format("/proc/%d/maps", pid)), library);
}

TEST(only_driver_processes_load_a_driver, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        const char *library = vendor->shares_process ? "libascend_hal" : "libcuda";
        struct daemon *d = daemon_start(new_daemon(vendor));
        shmc *c = daemon_connect(d);
        pid_t first, second;

        HELD(on_card) = ALLOC(c, 1, .heap = "card", .flags = SHMC_NO_MAP);
        HELD(on_sibling) = ALLOC(c, 1, .heap = "sibling", .flags = SHMC_NO_MAP);
        first = (pid_t)device_info(c, vendor->card).driver_pid;
        second = (pid_t)device_info(c, vendor->sibling).driver_pid;
        ASSERT_EQ(first == second, vendor->shares_process);
        ck_assert(has_loaded(first, library) && has_loaded(second, library));
        ck_assert(!has_loaded(d->keeper_pid, library) && !has_loaded(d->pid, library));

        daemon_end_keeper(d, SIGKILL);
        WAIT_UNTIL(SIMCTL("reset", vendor->number).status == 0);
        shmc_disconnect(c);
}

static void assert_lost(shmc *c, shmc_buffer *b, const char *token, const char *why) {
        ASSERT_EXPORT_FAILS(b, -ESTALE, why);
        ASSERT_FAILS(shmc_check(b), -ESTALE, why);
        ASSERT_IMPORT_FAILS(c, token, -ESTALE, why);
        ASSERT_OPEN_FAILS(c, "weights", -ENOENT, .heap = "card");
        ASSERT_EQ(heap_info(c, "card").reserved, 0);
        ASSERT_EQ(heap_info(c, "card").used, 0);
        ASSERT_EQ(heap_info(c, "card").n_buffers, 0);
}

/* The second half of the loops has it die while the front end is down. */
TEST(dead_driver_loses_only_its_own_memory, .n_loops = 2 * N_VENDORS) {
        const struct vendor *vendor = &vendors[_i % N_VENDORS];
        struct daemon *d = daemon_start(new_daemon(vendor));
        shmc *c = daemon_connect(d);
        shmc_buffer *host = ALLOC(c, 100, .heap = "@host"), *lost = ALLOC(c, 100, .heap = "card");
        shmc_buffer *sibling = ALLOC(c, 100, .heap = "sibling"), *again;
        const char *token = EXPORT(lost, .flags = SHMC_HOLD), *why;
        pid_t driver = (pid_t)device_info(c, vendor->card).driver_pid;
        shmc_set *set, *draft = build_sample(
                               OPEN_DRAFT(c, "draft", .heap = "card", .flags = SHMC_BUILD), 1);

        PUBLISH(c, "weights", 1, .heap = "card");
        set = OPEN_VERSION(c, "weights", .heap = "card");
        fill(host, 2);
        fill(sibling, 3);

        if (_i >= (int)N_VENDORS)
                daemon_end_front(d, SIGKILL);
        ASSERT_SYS(kill(driver, SIGKILL));
        WAIT_UNTIL(process_state(driver) == 0);
        daemon_start(d);
        why = format("%s lost its memory when its driver process (pid %d) was killed by SIGKILL",
                     vendor->card, driver);
        ASSERT_CONTAINS(daemon_wait_for_log(d, "Lost set \"weights\" of heap card"), why);
        daemon_wait_for_log(d, format("Lost %d buffers", 1 + 2 * SAMPLE_BUFFERS));
        assert_lost(c, lost, token, why);
        ASSERT_FAILS(shmc_set_commit(draft), -ESTALE, why);
        daemon_restart(d, SIGKILL);
        assert_lost(c, lost, token, why);

        ASSERT_FILLED(IMPORT(c, EXPORT(host)), 2);
        if (vendor->shares_process)
                ASSERT_EXPORT_FAILS(sibling, -ESTALE, "lost its memory");
        else
                ASSERT_FILLED(IMPORT(c, EXPORT(sibling)), 3);

        /* It comes back by itself, and a holder moves to a new version at the old addresses. */
        again = ALLOC(c, 100, .heap = "card", .wait_usec = SHMC_FOREVER);
        fill(again, 4);
        ASSERT_FILLED(IMPORT(c, EXPORT(again)), 4);
        ASSERT_EQ(device_info(c, vendor->card).n_restarts, 1);
        PUBLISH(c, "weights", 5, .heap = "card");
        ASSERT_OK(shmc_set_resume(set, NULL));
        assert_sample(set, 5);

        shmc_set_close(set);
        shmc_set_close(draft);
        shmc_disconnect(c);
        ASSERT(!strstr(daemon_log(d), "Giving back"), "lost memory was given back");
}

static void allocate_on_card(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        ASSERT_ALLOC_FAILS(c, 100, -ENODEV, "was killed by SIGTERM", .heap = "card");
}

TEST(hanging_driver_holds_up_nothing_else_and_can_be_killed, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        shmc *c = daemon_connect(daemon_start(new_daemon(vendor)));
        struct child *child;
        pid_t driver;

        HELD(on_card) = ALLOC(c, 1, .heap = "card", .flags = SHMC_DEDICATED | SHMC_NO_MAP);
        driver = (pid_t)device_info(c, vendor->card).driver_pid;
        SIMCTL("stall", format("*:pid=%d:device=%s", driver, vendor->number));
        child = child_start(allocate_on_card, NULL);
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);

        ASSERT_EQ(SHMCTL("status").status, 0);
        ASSERT_EQ(SHMCTL("devices").status, 0);
        shmc_release(ALLOC(c, 1, .heap = "@host"));
        shmc_release(ALLOC(c, 1, .heap = "sibling", .flags = SHMC_NO_MAP));
        ASSERT_SYS(kill(driver, SIGTERM));
        child_join(child);
        shmc_disconnect(c);
}

TEST(driver_that_is_not_up_yet_is_tried_again, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        struct daemon *d = DAEMON_NEW(.model = vendor->model);
        shmc *c;

        if (!vendor->shares_process)
                SIMCTL("fail", "nvmlInit_v2");
        SIMCTL("fail", vendor->init);
        c = daemon_connect(daemon_start(d));
        WAIT_UNTIL(strstr(SIMCTL("rules").output, format("%s seen=3", vendor->init)));
        ASSERT_EQ(device_info(c, vendor->kind).state, PROTO_DEVICE_FAILED);
        ASSERT_CONTAINS(device_info(c, vendor->kind).problem, vendor->init);
        ASSERT_EQ(count_occurrences(daemon_log(d), "There are no"), 1);

        SIMCTL("lift");
        WAIT_FOR_STATE(c, vendor->card, PROTO_DEVICE_READY);
        ASSERT(!strstr(SHMCTL("devices").output, "failed"), "the failure is still listed");
        shmc_disconnect(c);
}

/* Each try to open it could cost the other cards' memory. */
TEST(card_that_crashes_a_shared_process_is_not_tried_beside_memory) {
        struct daemon *d = new_daemon(&vendors[0]);
        uint64_t delay = 50 * USEC_PER_MSEC;
        shmc_buffer *b = NULL;
        size_t n_deaths = 0;
        shmc *c;

        setenv("ASCEND_SIM_DEVICES", "3,6", 1);
        SIMCTL("stall", "aclrtSetDevice:device=6");
        c = daemon_connect(daemon_start(d));
        ASSERT_EQ(device_info(c, "ascend:3").state, PROTO_DEVICE_READY);

        /* Until the delay has grown so long that the sibling gets memory before the next try. */
        do {
                shmc_release(b);
                ASSERT_EQ(SHMCTL("drain", "ascend:3").status, 0);
                ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
                ASSERT_SYS(kill(first_child_of(d->keeper_pid), SIGKILL));
                n_deaths++;
                WAIT_UNTIL(count_occurrences(daemon_log(d), "ascend:6 could not be opened") ==
                           n_deaths);
                delay *= 2;
                ASSERT_EQ(SHMCTL("enable", "ascend:3").status, 0);
                b = ALLOC(c, 1, .heap = "sibling", .flags = SHMC_NO_MAP | SHMC_DEDICATED);
        } while (device_info(c, "ascend:6").driver_pid != 0);

        usleep((useconds_t)(2 * delay));
        ASSERT_EQ(device_info(c, "ascend:6").driver_pid, 0);
        SIMCTL("lift");
        shmc_release(b);
        WAIT_FOR_STATE(c, "ascend:6", PROTO_DEVICE_READY);
        shmc_disconnect(c);
}

/* A plain status, and then one that only a card's failing every call explains. */
TEST(dead_card_fails_alone_and_returns, .n_loops = 2 * N_VENDORS) {
        const struct vendor *vendor = &vendors[_i % N_VENDORS];
        shmc *c = daemon_connect(daemon_start(new_daemon(vendor)));
        shmc_buffer *kept = ALLOC(c, 100, .heap = "card"), *b;

        fill(kept, 1);
        SIMCTL("fail", _i < (int)N_VENDORS ? format("%s:device=%s:code=%s", vendor->create,
                                                    vendor->number, vendor->dead_code)
                                           : format("*:device=%s", vendor->number));
        ck_assert_int_lt(
                shmc_alloc(c, 1, SHMC_OPTIONS(alloc, .heap = "card", .flags = SHMC_DEDICATED), &b),
                0);
        ASSERT_EQ(device_info(c, vendor->card).state, PROTO_DEVICE_FAILED);
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "has failed", .heap = "card");
        ASSERT_CONTAINS(SHMCTL("doctor").output, format("%s: ", vendor->card));
        ASSERT_EQ(SHMCTL("doctor").status, 1);
        ASSERT_CONTAINS(
                SHMCTL("metrics").output,
                format("shmd_device_state{device=\"%s\",state=\"failed\"} 1", vendor->card));
        shmc_release(ALLOC(c, 1, .heap = "sibling", .flags = SHMC_NO_MAP));

        SIMCTL("lift");
        shmc_release(ALLOC(c, 1, .heap = "card", .wait_usec = SHMC_FOREVER));
        ASSERT_FILLED(IMPORT(c, EXPORT(kept)), 1);
        shmc_disconnect(c);
}

TEST(restarts_are_counted_over_the_keepers_death, .n_loops = 2) {
        struct daemon *d = DAEMON_START(.model = SIM_CUDA, .split = _i);
        shmc *c = daemon_connect(d);

        HELD(on_card) = ALLOC(c, 1, .heap = "@cuda:1", .flags = SHMC_NO_MAP);
        ASSERT_SYS(kill((pid_t)device_info(c, "cuda:1").driver_pid, SIGKILL));
        WAIT_UNTIL(device_info(c, "cuda:1").n_restarts == 1);
        ASSERT_EQ(SHMCTL("drain", "cuda:2").status, 0);
        if (_i) {
                daemon_restart(d, SIGKILL);
                daemon_end_keeper(d, SIGKILL);
                daemon_start(d);
        } else {
                ASSERT_SYS(kill(daemon_keeper_pid(d), SIGKILL));
        }
        daemon_wait_for_log(d, "Serving again");

        ASSERT_EQ(daemon_status(c).n_keeper_restarts, 1);
        ASSERT_EQ(daemon_status(c).n_restarts, _i);
        ASSERT_EQ(device_info(c, "cuda:1").n_restarts, 1);
        ASSERT_EQ(device_info(c, "cuda:2").state, PROTO_DEVICE_OFF);
        shmc_disconnect(c);
}

TEST(cards_keep_their_numbers_when_one_is_gone) {
        struct daemon *d = DAEMON_START(.model = SIM_CUDA, .split = true);
        shmc *c = daemon_connect(d);
        const char *identity = device_info(c, "cuda:2").identity;

        daemon_end_keeper(d, SIGKILL);
        setenv("CUDA_SIM_DEVICES", "0,2,3", 1);
        daemon_start(d);
        daemon_wait_for_log(d, "Serving again");
        ck_assert_str_eq(device_info(c, "cuda:2").identity, identity);
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "its slot is empty", .heap = "@cuda:1");
        shmc_disconnect(c);
}
