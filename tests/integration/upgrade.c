/* SPDX-License-Identifier: MIT */

/* The keeper changes to a newly installed program when the front end restarts. */

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/integration/cards.h"

static void install(const struct daemon *d, const char *from) {
        ASSERT_EQ(RUN("install", "-m", "755", from, format("%s/new", d->folder)).status, 0);
        ASSERT_SYS(rename(format("%s/new", d->folder), format("%s/installed", d->folder)));
}

/* The front end goes on starting from the build tree, so that the keeper's program can be junk. */
static struct daemon *start_installed(const struct vendor *vendor) {
        struct daemon *d =
                DAEMON_NEW(.model = vendor->model, .config = cards_config(vendor), .split = true);
        const char *built = d->program;

        install(d, built);
        d->program = format("%s/installed", d->folder);
        daemon_start(d);
        d->program = built;
        return d;
}

static bool runs_installed(pid_t pid, const struct daemon *d) {
        struct stat running, installed;

        ASSERT_SYS(stat(format("/proc/%d/exe", pid), &running));
        ASSERT_SYS(stat(format("%s/installed", d->folder), &installed));
        return running.st_ino == installed.st_ino;
}

static void hold_a_buffer(struct child *parent, void *argument) {
        ALLOC(CONNECT(), 100, .heap = "@host", .label = "child's");
        meet(parent);
        linger();
}

TEST(upgrade_loses_nothing_and_old_drivers_go_once_empty, .n_loops = N_VENDORS) {
        const struct vendor *vendor = &vendors[_i];
        struct daemon *d = start_installed(vendor);
        struct child *holder = child_start(hold_a_buffer, NULL);
        shmc *c = daemon_connect(d);
        shmc_buffer *host = ALLOC(c, 100, .heap = "@host", .flags = SHMC_GUARD);
        shmc_buffer *card = ALLOC(c, 100, .heap = "card", .flags = SHMC_GUARD), *imported;
        pid_t driver = (pid_t)device_info(c, vendor->card).driver_pid;
        size_t n_buffers;

        meet(holder);
        fill(host, 1);
        fill(card, 2);
        PUBLISH(c, "weights", 3, .heap = "@host");
        PUBLISH(c, "weights", 4, .heap = "card");
        ASSERT_EQ(SHMCTL("drain", vendor->sibling).status, 0);

        for (int i = 1; i <= 2; i++) {
                install(d, d->program);
                ck_assert(!runs_installed(d->keeper_pid, d));
                daemon_restart(d, SIGTERM);
                ck_assert(runs_installed(d->keeper_pid, d));
                ASSERT_EQ(count_occurrences(daemon_log(d), "Upgraded to"), i);
        }
        ck_assert_str_eq(daemon_status(c).keeper_problem, "");
        ASSERT_EQ(daemon_status(c).n_keeper_restarts, 0);
        ASSERT_EQ(device_info(c, vendor->sibling).state, PROTO_DEVICE_OFF);

        shmc *later = daemon_connect(d);
        ASSERT_FILLED(IMPORT(later, EXPORT(host)), 1);
        imported = IMPORT(c, EXPORT(card));
        ASSERT_FILLED(imported, 2);
        assert_newest(later, "@host", "weights", 3);
        assert_newest(c, "card", "weights", 4);
        ASSERT_OK(shmc_check(card));
        ((char *)shmc_buffer_address(host))[100] ^= 1;
        ASSERT_FAILS(shmc_check(host), -EUCLEAN, "1 byte");
        shmc_disconnect(later);

        /* The lifelines have come along too. */
        n_buffers = heap_info(c, "@host").n_buffers;
        child_kill(holder);
        WAIT_UNTIL(heap_info(c, "@host").n_buffers == n_buffers - 1);

        ASSERT_EQ(device_info(c, vendor->card).driver_pid, driver);
        ASSERT_CONTAINS(SHMCTL("status").output, "driver process is old");
        ASSERT_CONTAINS(SHMCTL("doctor").output, "is old");
        shmc_release(card);
        shmc_release(imported);
        ASSERT_OK(shmc_set_unlink(c, "card", "weights"));
        ASSERT_OK(shmc_sync(c));
        WAIT_UNTIL(process_state(driver) == 0);
        ALLOC(c, 100, .heap = "card");
        ck_assert(!device_info(c, vendor->card).driver_is_old);
        ck_assert(runs_installed((pid_t)device_info(c, vendor->card).driver_pid, d));
        ASSERT_EQ(device_info(c, vendor->card).n_restarts, 0);
        shmc_disconnect(c);
}

TEST(program_that_cannot_take_over_is_not_run, .n_loops = 3) {
        static const char *const programs[][2] = {
                { "junk", "does not start" },
                { "#!/bin/sh\nexit 2\n", "exited with status 2" }, /* as the first release does */
                { "#!/bin/sh\nkill -SEGV $$\n", "SIGSEGV" },
        };
        struct daemon *d = start_installed(&vendors[1]);
        shmc *c = daemon_connect(d);
        const char *bad = format("%s/bad", d->folder);

        PUBLISH(c, "weights", 1, .heap = "card");
        write_file(bad, programs[_i][0]);
        install(d, bad);
        daemon_restart(d, SIGTERM);
        ASSERT_CONTAINS(daemon_wait_for_log(d, "Not changing"), programs[_i][1]);
        ASSERT_CONTAINS(SHMCTL("status").output, "could not change");
        ASSERT_CONTAINS(SHMCTL("doctor").output, "the keeper is old");
        assert_newest(c, "card", "weights", 1);
        /* Driver processes still start from the program that it runs. */
        ASSERT_EQ(SHMCTL("drain", "cuda:2").status, 0);
        ASSERT_EQ(SHMCTL("enable", "cuda:2").status, 0);

        install(d, d->program);
        daemon_restart(d, SIGTERM);
        ck_assert(runs_installed(d->keeper_pid, d));
        assert_newest(c, "card", "weights", 1);
        shmc_disconnect(c);
}

static void mend_configuration(struct child *parent, void *argument) {
        const struct daemon *d = argument;

        daemon_wait_for_log(d, "Keeping all memory");
        write_file(d->config_path, d->options.config);
}

TEST(successor_that_cannot_start_keeps_everything_and_tries_again) {
        struct daemon *d = start_installed(&vendors[1]);
        shmc *c = daemon_connect(d);
        const char *script = format("%s/script", d->folder);
        struct child *administrator = child_start(mend_configuration, d);

        PUBLISH(c, "weights", 1, .heap = "card");
        PUBLISH(c, "weights", 2, .heap = "@host");
        /* The configuration is spoilt between the trial run and the real one. */
        write_file(script, format("#!/bin/sh\ncase $* in *--check-handover) ;;\n"
                                  "*) echo junk >'%s' ;; esac\nexec '%s' \"$@\"\n",
                                  d->config_path, d->program));
        install(d, script);
        daemon_restart(d, SIGTERM);
        child_join(administrator);
        ASSERT_CONTAINS(daemon_log(d), "Upgraded to");
        ASSERT_EQ(daemon_status(c).n_keeper_restarts, 0);
        assert_newest(c, "card", "weights", 1);
        assert_newest(c, "@host", "weights", 2);
        shmc_disconnect(c);
}

/* A successor tries each failed card at once, which here could cost the sibling's memory. */
TEST(card_whose_probe_killed_a_shared_process_stays_closed) {
        struct daemon *d = start_installed(&vendors[0]);
        shmc *c = daemon_connect(d);
        shmc_buffer *b;

        HELD(on_card) = ALLOC(c, 1, .heap = "card", .flags = SHMC_NO_MAP);
        SIMCTL("fail", "halMemCreate:device=6:code=1");
        ck_assert_int_lt(
                shmc_alloc(c, 1, SHMC_OPTIONS(alloc, .heap = "card", .flags = SHMC_DEDICATED), &b),
                0);
        SIMCTL("stall", "halMemCreate:device=6");
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
        SIMCTL("fail", "aclrtSetDevice:device=6");
        ASSERT_SYS(kill(first_child_of(d->keeper_pid), SIGKILL));
        daemon_wait_for_log(d, "until the other cards hold nothing");

        b = ALLOC(c, 1, .heap = "sibling", .flags = SHMC_NO_MAP, .wait_usec = SHMC_FOREVER);
        WAIT_UNTIL(device_info(c, "ascend:6").driver_pid == 0);
        SIMCTL("lift");
        install(d, d->program);
        daemon_restart(d, SIGTERM);
        ck_assert(runs_installed(d->keeper_pid, d));
        ASSERT_EQ(device_info(c, "ascend:6").state, PROTO_DEVICE_FAILED);
        ASSERT_EQ(device_info(c, "ascend:6").driver_pid, 0);

        shmc_release(b);
        WAIT_FOR_STATE(c, "ascend:6", PROTO_DEVICE_READY);
        shmc_disconnect(c);
}

static void allocate_on_card(struct child *parent, void *argument) {
        shmc_release(ALLOC(CONNECT(), 100, .heap = "card"));
}

TEST(hanging_driver_puts_the_upgrade_off) {
        struct daemon *d = start_installed(&vendors[1]);
        shmc *c = daemon_connect(d);
        struct child *child;

        ASSERT_EQ(device_info(c, "cuda:1").state, PROTO_DEVICE_READY);
        SIMCTL("stall", "cuMemCreate");
        child = child_start(allocate_on_card, NULL);
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);
        install(d, d->program);
        daemon_restart(d, SIGTERM);
        daemon_wait_for_log(d, "has not returned");
        shmc_release(ALLOC(c, 1, .heap = "@host"));
        SIMCTL("lift");
        child_join(child);
        shmc_disconnect(c);
}

TEST(parked_set_outlasts_an_upgrade, .n_loops = N_VENDORS) {
        struct daemon *d = start_installed(&vendors[_i]);
        shmc *c = daemon_connect(d);
        uint64_t version = PUBLISH(c, "parked", 1, .heap = "card");

        PUBLISH(c, "resident", 2, .heap = "card");
        ASSERT_OK(inspect_park(c, "card", "parked", &(uint64_t){ 0 }));
        install(d, d->program);
        daemon_restart(d, SIGTERM);
        ck_assert(runs_installed(d->keeper_pid, d));
        ASSERT_OK(inspect_park(c, "card", "resident", &(uint64_t){ 0 }));
        ASSERT_EQ(assert_newest(c, "card", "parked", 1), version);
        assert_newest(c, "card", "resident", 2);
        shmc_disconnect(c);
}
