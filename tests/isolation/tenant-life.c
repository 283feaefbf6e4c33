/* SPDX-License-Identifier: MIT */

/* Making, changing and removing tenants, and what they outlast. */

#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/isolation/users.h"
#include "tests/support/tenants.h"

static const char *folder_of(const char *path) {
        return dirname(format("%s", path));
}

static bool exists(const char *path) {
        return access(path, F_OK) == 0;
}

static void publish_through(const char *socket, const char *heap, const char *name) {
        shmc *c = CONNECT(.address = socket);

        PUBLISH(c, name, 1, .heap = heap);
        shmc_disconnect(c);
}

static void assert_readable_through(const char *socket, const char *name) {
        shmc *c = CONNECT(.address = socket);

        assert_newest(c, NULL, name, 1);
        shmc_disconnect(c);
}

TEST(creating_again_replaces_only_the_settings) {
        shmc *c = daemon_connect(DAEMON_START());
        const char *socket =
                CREATE_TENANT(c, "a", "host=1G,cuda=12.5% host=64M", 3600 * USEC_PER_SEC);

        ASSERT_CONTAINS(tenant_info(c, "a").quotas, "host=67108864 cuda=12.5%");
        publish_through(socket, NULL, "model");
        ASSERT_CONTAINS(CREATE_TENANT(c, "a"), socket);
        ASSERT(!*tenant_info(c, "a").quotas, "the quotas have stayed");
        ASSERT_EQ(tenant_info(c, "a").keep_idle_usec, 0);

        /* This also mends it. */
        ASSERT_SYS(unlink(socket));
        CREATE_TENANT(c, "a");
        assert_readable_through(socket, "model");
        shmc_disconnect(c);
}

TEST(wrong_tenant_is_refused) {
        static const struct {
                struct msg_tenant_create wanted;
                const char *words;
        } cases[] = {
                { { .name = "" }, "not a tenant name" },
                { { .name = ".." }, "not a tenant name" },
                { { .name = "a/b" }, "not a tenant name" },
                { { .name = "a:settings" }, "not a tenant name" },
                { { .name = "a", "8G" }, "DEVICE=SIZE" },
                { { .name = "a", "host=1,5G" }, "1,5G" },
                { { .name = "a", "host=8G cuda" }, "8G cuda" },
                { { .name = "a", "host=101%" }, "percentage" },
        };
        shmc *c = daemon_connect(DAEMON_START());
        const char *socket;

        for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
                ASSERT_FAILS(try_create_tenant(c, cases[i].wanted, &socket), -EINVAL,
                             cases[i].words);
        ASSERT(!tenant_info(c, "a").name, "it was made all the same");
        ASSERT_FAILS(inspect_remove_tenant(c, "a"), -ENOENT, "no tenant a");
        ASSERT_FAILS(shmc_heap_create(c, "h", SHMC_OPTIONS(heap, .owner = "tenant:")), -EINVAL,
                     "tenant name");
        ASSERT_FAILS(shmc_heap_create(c, "h", SHMC_OPTIONS(heap, .readers = "tenant:a*")), -EINVAL,
                     "tenant name");
        shmc_disconnect(c);
}

static void read_model(struct child *parent, void *socket) {
        meet(parent);
        assert_readable_through(socket, "model");
}

TEST(first_connection_waits_while_the_front_end_is_down) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        const char *socket = CREATE_TENANT(c, "a");

        publish_through(socket, NULL, "model");
        for (int i = 0; i < 2; i++) {
                struct child *child = child_start(read_model, (void *)socket);

                daemon_end_front(d, i ? SIGTERM : SIGKILL);
                raw_close(raw_open(socket));
                meet(child);
                daemon_start(d);
                child_join(child);
        }
        shmc_disconnect(c);
}

TEST(tenants_outlast_a_stop_and_the_keepers_death) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        const char *socket = CREATE_TENANT(c, "a", "host=64M", 3600 * USEC_PER_SEC);
        struct stat before, after;

        ASSERT_SYS(stat(folder_of(socket), &before));
        for (int i = 0; i < 2; i++) {
                if (i == 0)
                        daemon_stop(d);
                else
                        daemon_end_keeper(d, SIGKILL);
                daemon_start(d);
                ASSERT_CONTAINS(tenant_info(c, "a").quotas, "host=67108864");
                ASSERT_EQ(tenant_info(c, "a").keep_idle_usec, 3600 * USEC_PER_SEC);
                publish_through(socket, NULL, "model");
                ASSERT_SYS(stat(folder_of(socket), &after));
                ASSERT_EQ(after.st_ino, before.st_ino);
        }
        shmc_disconnect(c);
}

/* A stored format: a record of the number, the origin, the idle time and the quotas. */
TEST(settings_are_read_as_first_written_and_damage_costs_one_tenant) {
        static const char first[] = "\x17\0\0\0"
                                    "\x05\0\xfe\xff"
                                    "\0"
                                    "\x40\x42\x0f\0\0\0\0\0"
                                    "\x07\0host=8M";
        struct daemon *d = DAEMON_NEW();
        const char *folder = make_folder(format("%s.tenants", d->socket));
        FILE *file = fopen(format("%s/a:settings", folder), "we");
        shmc *c;

        ASSERT(file && fwrite(first, sizeof(first), 1, file) == 1 && fclose(file) == 0, "%m");
        write_file(format("%s/b:settings", folder), "junk");
        ASSERT_SYS(chmod(folder, 0700));
        c = daemon_connect(daemon_start(d));
        ASSERT_EQ(tenant_info(c, "a").uid, PROTO_TENANT_UID_FIRST + 5);
        ASSERT_EQ(tenant_info(c, "a").keep_idle_usec, USEC_PER_SEC);
        ASSERT_CONTAINS(tenant_info(c, "a").quotas, "host=8388608");
        daemon_wait_for_log(d, "b:settings is damaged");
        publish_through(CREATE_TENANT(c, "b"), NULL, "model");
        shmc_disconnect(c);
}

TEST(folder_that_others_can_enter_is_refused_unless_it_is_empty) {
        struct daemon *d = DAEMON_START();
        const char *folder = make_folder(format("%s.tenants", d->socket)), *socket;
        shmc *c = daemon_connect(d);
        struct stat status;

        write_file(format("%s/other", folder), "");
        ASSERT_FAILS(try_create_tenant(c, (struct msg_tenant_create){ .name = "a" }, &socket),
                     -EPERM, "0700");
        ASSERT_SYS(unlink(format("%s/other", folder)));
        CREATE_TENANT(c, "a");
        ASSERT_SYS(stat(folder, &status));
        ASSERT_EQ(status.st_mode & 0777, 0700);
        shmc_disconnect(c);
}

TEST(idle_tenants_sets_go) {
        struct daemon *d =
                DAEMON_START(.config = "[Heap base]\nOwner=tenant:brief\n", .split = true);
        shmc *c = daemon_connect(d), *staying;
        const char *brief = CREATE_TENANT(c, "brief", .keep_idle_usec = 1);
        const char *busy = CREATE_TENANT(c, "busy", .keep_idle_usec = 1);
        const char *lasting = CREATE_TENANT(c, "lasting", .keep_idle_usec = 3600 * USEC_PER_SEC);

        staying = CONNECT(.address = busy);
        publish_through(busy, NULL, "model");
        publish_through(lasting, NULL, "model");
        publish_through(brief, "base", "model");
        daemon_restart(d, SIGKILL);
        publish_through(brief, NULL, "model");
        WAIT_UNTIL(tenant_info(c, "brief").used == 0);
        assert_newest(c, "base", "model", 1);
        assert_newest(staying, NULL, "model", 1);
        assert_readable_through(lasting, "model");

        for (int i = 0; i < 20; i++)
                PUBLISH(staying, format("more%d", i), 1);
        daemon_end_front(d, SIGKILL);
        shmc_disconnect(staying);
        daemon_start(d);
        WAIT_UNTIL(tenant_info(c, "busy").used == 0);
        shmc_disconnect(c);
}

TEST(idle_time_adds_up_over_restarts) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        const char *socket = CREATE_TENANT(c, "a");
        uint64_t keep = USEC_PER_SEC / 2, idle_since;

        publish_through(socket, NULL, "model");
        WAIT_UNTIL(tenant_info(c, "a").n_clients == 0);
        idle_since = now_usec();
        CREATE_TENANT(c, "a", .keep_idle_usec = keep);
        daemon_end_front(d, SIGKILL);
        WAIT_UNTIL(now_usec() > idle_since + keep);
        daemon_start(d);
        ASSERT_OPEN_FAILS(c, "model", -ENOENT, .heap = "tenant:a@host");
        shmc_disconnect(c);
}

TEST(restart_does_not_shorten_the_idle_time) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        /* Longer than the test, but shorter than the time since boot wherever that can be. */
        uint64_t keep = max_u64(now_usec(), 600 * USEC_PER_SEC);

        publish_through(CREATE_TENANT(c, "a", .keep_idle_usec = keep), NULL, "model");
        WAIT_UNTIL(tenant_info(c, "a").n_clients == 0);
        daemon_restart(d, SIGKILL);
        assert_newest(c, "tenant:a@host", "model", 1);
        shmc_disconnect(c);
}

TEST(set_loaded_for_an_idle_tenant_is_kept_as_long_and_then_goes) {
        shmc *c = daemon_connect(DAEMON_START());
        uint64_t keep = USEC_PER_SEC / 5, start;

        publish_through(CREATE_TENANT(c, "a", .keep_idle_usec = keep), NULL, "first");
        WAIT_UNTIL(tenant_info(c, "a").used == 0);
        start = now_usec();
        PUBLISH(c, "second", 1, .heap = "tenant:a@host");
        WAIT_UNTIL(tenant_info(c, "a").used == 0);
        ASSERT(now_usec() >= start + keep, "it went too soon");
        shmc_disconnect(c);
}

#define OWNED_BY_A "[Heap base]\nOwner=tenant:a\n"

TEST(removal_revokes_its_tokens_in_named_heaps_and_no_others) {
        struct daemon *d = DAEMON_START(.config = OWNED_BY_A "[Tenant a]\n");
        shmc *c = daemon_connect(d), *inside = CONNECT(.address = tenant_info(c, "a").socket);
        shmc_buffer *own = ALLOC(inside, 100, .heap = "base");
        shmc_buffer *other = ALLOC(c, 200, .heap = "base");
        const char *held = EXPORT(own, .flags = SHMC_HOLD), *once = EXPORT(own, .flags = SHMC_ONCE);
        const char *foreign = EXPORT(other, .flags = SHMC_HOLD);

        shmc_release(own);
        shmc_release(other);
        shmc_disconnect(inside);
        WAIT_UNTIL(tenant_info(c, "a").n_clients == 0);
        write_file(d->config_path, OWNED_BY_A);
        ASSERT_OK(inspect_reload(c));
        ASSERT(tenant_info(c, "a").name, "a reload has removed it while it held memory");

        remove_tenant(c, "a");
        ASSERT_IMPORT_FAILS(c, held, -ESTALE, "");
        ASSERT_IMPORT_FAILS(c, once, -ESTALE, "");
        ASSERT_EQ(heap_info(c, "base").used, 200);
        shmc_release(IMPORT(c, foreign));
        shmc_disconnect(c);
}

TEST(removal_leaves_nothing_for_a_later_tenant_of_that_name) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        const char *socket = CREATE_TENANT(c, "a"), *token;
        shmc *inside = CONNECT(.address = socket);
        shmc_buffer *b = ALLOC(inside, 100), *imported;
        struct raw *silent = raw_open(socket);
        shmc_set *open;

        fill(b, 1);
        for (int i = 0; i < 3000; i++)
                token = EXPORT(b, .flags = SHMC_HOLD);
        imported = IMPORT(c, token);
        PUBLISH(inside, "model", 1);
        ASSERT_FAILS(inspect_remove_tenant(c, "a"), -EBUSY, "has clients");
        shmc_release(b);
        shmc_disconnect(inside);
        open = OPEN_VERSION(c, "model", .heap = "tenant:a@host");
        WAIT_UNTIL(tenant_info(c, "a").n_clients == 0);
        ASSERT_FAILS(inspect_remove_tenant(c, "a"), -EBUSY, "open");
        assert_newest(c, "tenant:a@host", "model", 1);
        shmc_set_close(open);

        write_file(format("%s/left-behind", folder_of(socket)), "");
        remove_tenant(c, "a");
        ASSERT(!exists(folder_of(socket)), "its folder is still there");
        ASSERT(!raw_receive(silent), "a connection has outlasted it");
        daemon_restart(d, SIGKILL);
        ASSERT(!tenant_info(c, "a").name, "it has come back");

        inside = CONNECT(.address = CREATE_TENANT(c, "a"));
        ASSERT_OPEN_FAILS(inside, "model", -ENOENT);
        ASSERT_IMPORT_FAILS(inside, token, -ESTALE, "");
        ASSERT_IMPORT_FAILS(inside, EXPORT(imported), -EACCES, "");
        ASSERT_FILLED(imported, 1);
        shmc_release(imported);
        WAIT_UNTIL(device_info(c, "host").reserved == 0);
        raw_close(silent);
        shmc_disconnect(inside);
        shmc_disconnect(c);
}

TEST(parked_sets_count_against_the_tenant_and_go_with_it) {
        struct daemon *d =
                DAEMON_START(.model = SIM_CUDA, .config = "[Device cuda]\nUserAccess=all\n");
        shmc *c = daemon_connect(d);

        publish_through(CREATE_TENANT(c, "a", "host=64M cuda=64M"), "@cuda:0", "model");
        WAIT_UNTIL(tenant_info(c, "a").n_clients == 0);
        ASSERT_EQ(RUN(build_path("client/shmctl/shmctl"), "park", "model", "--heap=tenant:a@cuda:0")
                          .status,
                  0);
        ASSERT(heap_info(c, "tenant:a@host").reserved > 0, "it is parked elsewhere");
        remove_tenant(c, "a");
        WAIT_UNTIL(device_info(c, "host").reserved == 0);
        shmc_disconnect(c);
}

TEST(removal_is_refused_while_a_copy_that_was_parked_in_its_heap_is_read) {
        struct daemon *d =
                DAEMON_START(.model = SIM_CUDA,
                             .config = OWNED_BY_A "Device=cuda:0\n[Device cuda]\nUserAccess=all\n");
        shmc *c = daemon_connect(d);
        shmc_set *saving;

        publish_through(CREATE_TENANT(c, "a", "host=64M cuda=64M"), "base", "model");
        WAIT_UNTIL(tenant_info(c, "a").n_clients == 0);
        ASSERT_OK(inspect_park(c, "base", "model", &(uint64_t){ 0 }));
        saving = OPEN_VERSION(c, "model", .heap = "base", .flags = PROTO_AS_PARKED);
        assert_newest(c, "base", "model", 1);
        ASSERT_FAILS(inspect_remove_tenant(c, "a"), -EBUSY, format("pid %d", getpid()));
        assert_sample(saving, 1);
        shmc_set_close(saving);
        remove_tenant(c, "a");
        assert_newest(c, "base", "model", 1);
        shmc_disconnect(c);
}

TEST(configuration_makes_changes_and_removes_tenants) {
        struct daemon *d =
                DAEMON_START(.config = "[Tenant a]\nQuota=host=64M\nKeepIdle=2h\n[Tenant b]\n");
        shmc *c = daemon_connect(d);
        const char *a = CREATE_TENANT(c, "a", "host=1T"), *b = tenant_info(c, "b").socket;

        ASSERT_CONTAINS(tenant_info(c, "a").quotas, "host=67108864");
        ASSERT_EQ(tenant_info(c, "a").keep_idle_usec, 7200 * USEC_PER_SEC);
        ASSERT_FAILS(inspect_remove_tenant(c, "b"), -EBUSY, "would come back");
        publish_through(a, NULL, "model");

        write_file(d->config_path, "[Tenant a]\nQuota=host=32M\n");
        ASSERT_OK(inspect_reload(c));
        ASSERT_EQ(heap_info(c, "tenant:a@host").max_size, 32 * MIB);
        ASSERT(!exists(b), "the empty one has stayed");

        write_file(d->config_path, "");
        ASSERT_OK(inspect_reload(c));
        assert_readable_through(a, "model");
        remove_tenant(c, "a");
        shmc_disconnect(c);
}
