/* SPDX-License-Identifier: MIT */

/* What may happen while a set is being parked or brought back. */

#include <signal.h>

#include "tests/integration/parking.h"
#include "tests/support/cgroups.h"

struct scene {
        const struct vendor *vendor;
        struct daemon *d;
        shmc *c;
        shmc_buffer *other;
        struct child *caller;
        uint64_t version;
};

/* The set "model" is idle, and another buffer keeps the card's driver process. */
static struct scene set_scene(int i, const char *settings) {
        struct scene scene = { .vendor = &vendors[i], .d = start_on_card(&vendors[i], settings) };

        scene.caller = child_start(serve_calls, &(uint64_t){ SHMC_FOREVER });
        scene.c = daemon_connect(scene.d);
        scene.other = ALLOC(scene.c, 1, .heap = "card", .flags = SHMC_NO_MAP | SHMC_DEDICATED);
        scene.version = commit_and_close(build_sample(
                OPEN_DRAFT(scene.c, "model", .heap = "card", .flags = SHMC_BUILD | SHMC_WRITABLE),
                1));
        ASSERT_OK(shmc_sync(scene.c));
        return scene;
}

static void end_scene(struct scene *scene) {
        shmc_release(scene->other);
        shmc_disconnect(scene->c);
}

static pid_t driver_of(const struct scene *scene) {
        return (pid_t)device_info(scene->c, scene->vendor->card).driver_pid;
}

/* Returns once the first buffer has been copied, and the second's copy has stalled. */
static void stall_halfway(const struct scene *scene, const char *call) {
        const char *copy = *call == 'p' ? scene->vendor->read : scene->vendor->write;

        ASSERT_EQ(SIMCTL("stall", format("%s:pid=%d:nth=2", copy, driver_of(scene))).status, 0);
        tell(scene->caller, call);
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
}

static void assert_whole(const struct scene *scene, uint64_t seed) {
        ASSERT_EQ(assert_newest(scene->c, "card", "model", seed), scene->version);
        ASSERT_EQ(heap_info(scene->c, "@host").reserved, 0);
        sim_assert_no_violations();
}

TEST(open_wins_over_parking_and_its_writes_last, .n_loops = N_VENDORS) {
        CLEANUP(end_scene) struct scene scene = set_scene(_i, "");
        shmc_set *s;

        stall_halfway(&scene, "park model");
        shmc_release(ALLOC(scene.c, 16 * MIB, .heap = "card"));
        s = OPEN_VERSION(scene.c, "model", .heap = "card", .flags = SHMC_WRITABLE);
        fill(buffer_of(s, "weight"), 2);
        fill(buffer_of(s, "bias"), 1002);
        shmc_set_close(s);
        ASSERT_HEARS(scene.caller, -EBUSY);
        SIMCTL("lift");
        ASSERT_OK(park(scene.c, "model"));
        assert_whole(&scene, 2);
}

TEST(set_may_be_unlinked_on_its_way, .n_loops = 2 * N_VENDORS) {
        CLEANUP(end_scene) struct scene scene = set_scene(_i / 2, "");

        if (_i % 2)
                ASSERT_OK(park(scene.c, "model"));
        stall_halfway(&scene, _i % 2 ? "open model" : "park model");
        ASSERT_OK(shmc_set_unlink(scene.c, "card", "model"));
        SIMCTL("lift");
        WAIT_UNTIL(heap_info(scene.c, "card").reserved == 2 * MIB);
        WAIT_UNTIL(heap_info(scene.c, "@host").reserved == 0);
        sim_assert_no_violations();
}

TEST(front_end_is_killed_during_a_copy, .n_loops = 2 * N_VENDORS) {
        CLEANUP(end_scene) struct scene scene = set_scene(_i / 2, "");

        if (_i % 2)
                ASSERT_OK(park(scene.c, "model"));
        stall_halfway(&scene, _i % 2 ? "open model" : "park model");
        daemon_restart(scene.d, SIGKILL);
        SIMCTL("lift");
        ASSERT_HEARS(scene.caller, 0);
        assert_whole(&scene, 1);
}

TEST(opener_is_killed_during_a_copy, .n_loops = N_VENDORS) {
        CLEANUP(end_scene) struct scene scene = set_scene(_i, "");

        ASSERT_OK(park(scene.c, "model"));
        stall_halfway(&scene, "open model");
        child_kill(scene.caller);
        WAIT_UNTIL(place_of(scene.c, "model") == PROTO_SET_PARKED);
        SIMCTL("lift");
        assert_whole(&scene, 1);
}

TEST(dead_driver_loses_no_set_that_is_parked_or_coming_back, .n_loops = N_VENDORS) {
        CLEANUP(end_scene) struct scene scene = set_scene(_i, "");

        PUBLISH(scene.c, "other", 2, .heap = "card");
        ASSERT_OK(park(scene.c, "other"));
        ASSERT_OK(park(scene.c, "model"));
        stall_halfway(&scene, "open model");
        ASSERT_SYS(kill(driver_of(&scene), SIGKILL));
        ASSERT_HEARS(scene.caller, 0);
        daemon_restart(scene.d, SIGKILL);
        assert_newest(scene.c, "card", "other", 2);
        assert_whole(&scene, 1);
}

TEST(dead_driver_leaves_no_half_copy, .n_loops = N_VENDORS) {
        CLEANUP(end_scene) struct scene scene = set_scene(_i, "");

        stall_halfway(&scene, "park model");
        ASSERT_SYS(kill(driver_of(&scene), SIGKILL));
        ASSERT_HEARS(scene.caller, -ENOENT);
        ASSERT_EQ(heap_info(scene.c, "@host").reserved, 0);
}

TEST(failed_copy_changes_nothing, .n_loops = N_VENDORS) {
        CLEANUP(end_scene) struct scene scene = set_scene(_i, "");
        const struct vendor *vendor = scene.vendor;

        SIMCTL("fail", format("%s:nth=2", vendor->read));
        ASSERT_FAILS(park(scene.c, "model"), -EIO, vendor->read);
        assert_whole(&scene, 1);
        ASSERT_OK(park(scene.c, "model"));
        SIMCTL("fail", format("%s:nth=2", vendor->write));
        ASSERT_OPEN_FAILS(scene.c, "model", -EIO, .heap = "card");
        ASSERT_EQ(place_of(scene.c, "model"), PROTO_SET_PARKED);
        assert_whole(&scene, 1);
}

TEST(drain_retries_a_failing_copy_ever_more_slowly) {
        CLEANUP(end_scene) struct scene scene = set_scene(1, "");
        uint64_t start = now_usec();
        char name[64];

        SIMCTL("fail", format("%s:times=2", scene.vendor->read));
        ASSERT_OK(inspect_switch_card(scene.c, scene.vendor->card, false, name, sizeof(name)));
        WAIT_UNTIL(place_of(scene.c, "model") == PROTO_SET_PARKED);
        ck_assert_uint_ge(now_usec() - start, (1 + 2) * USEC_PER_SEC);
}

/* Other programs have the memory that the quotas promise. */
TEST(full_driver_has_sets_parked_too, .n_loops = N_VENDORS) {
        CLEANUP(end_scene) struct scene scene = set_scene(_i, "Park=yes\n");
        const char *full = format("%s:code=%s", scene.vendor->create, scene.vendor->full_code);

        SIMCTL("fail", format("%s:times=2", full));
        PUBLISH(scene.c, "other", 2, .heap = "card");
        ASSERT_EQ(place_of(scene.c, "model"), PROTO_SET_PARKED);

        SIMCTL("fail", full);
        ASSERT_OPEN_FAILS(scene.c, "model", -ENOMEM, .heap = "card");
        ASSERT_EQ(place_of(scene.c, "other"), PROTO_SET_PARKED);
        tell(scene.caller, "open model");
        WAIT_UNTIL(place_of(scene.c, "model") == PROTO_SET_RETURNING);
        SIMCTL("lift");
        ASSERT_HEARS(scene.caller, 0);
}

TEST(copy_stays_under_the_keepers_memory_limit) {
        const char *cgroup = cgroup_new(NULL, 128 * MIB);
        shmc *c = daemon_connect(IN_CGROUP(
                cgroup, start_on_card(&vendors[1], "[Device host]\nCapacity=1G\nUserQuota=1G\n")));
        shmc_set *s = OPEN_DRAFT(c, "model", .heap = "card", .flags = SHMC_BUILD | SHMC_NO_MAP);

        ASSERT_OK(shmc_set_add(s, "large", set_alloc(s, 256 * MIB), 0, 256 * MIB, NULL));
        commit_and_close(s);
        ASSERT_FAILS(park(c, "model"), -ENOMEM, "memory limit");
        ASSERT_EQ(place_of(c, "model"), PROTO_SET_IN_PLACE);
        ASSERT_EQ(heap_info(c, "@host").reserved, 0);
        shmc_disconnect(c);
}
