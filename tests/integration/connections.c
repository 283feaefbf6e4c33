/* SPDX-License-Identifier: MIT */

/* Finding the daemon, what a connection costs its process, and what happens at its end. */

#include <signal.h>

#include "tests/support/harness.h"
#include "tests/support/sets.h"

#define N_HELD 10000

static pid_t pid_at_default_address(void) {
        shmc *c = NULL;
        pid_t pid;

        ASSERT_OK(shmc_connect(NULL, &c));
        pid = (pid_t)daemon_status(c).pid;
        ck_assert_ptr_null(shmc_disconnect(c));
        return pid;
}

TEST(default_address_comes_from_the_environment) {
        const char *folder = make_folder(format("%s/shmd", getenv("XDG_RUNTIME_DIR")));
        struct daemon *users = DAEMON_START(.socket = format("%s/shmd.sock", folder));
        struct daemon *abstract = DAEMON_START(.socket = format("@%s", test_folder()));

        ASSERT_EQ(pid_at_default_address(), abstract->pid);
        unsetenv("SHMD_SOCKET");
        ASSERT_EQ(pid_at_default_address(), users->pid);
}

TEST(wrong_address_is_named) {
        const char *absent[] = { format("%s/absent", test_folder()), format("@%s", test_folder()) };
        shmc *c = UNTOUCHED_POINTER;

        for (size_t i = 0; i < ARRAY_SIZE(absent); i++)
                ASSERT_FAILS(shmc_connect(SHMC_OPTIONS(connect, .address = absent[i]), &c), -ENOENT,
                             absent[i]);
        ASSERT_FAILS(shmc_connect(SHMC_OPTIONS(connect,
                                               .address = format("%s/%0200d", test_folder(), 0)),
                                  &c),
                     -EINVAL, "107");
        ck_assert_ptr_eq(c, UNTOUCHED_POINTER);
}

TEST(connection_outlasts_disconnect_while_it_has_buffers) {
        shmc *observer = daemon_connect(DAEMON_START());
        size_t n_fds = count_fds(getpid());
        shmc *c = CONNECT();
        shmc_buffer *b = ALLOC(c, 100), *import;

        shmc_disconnect(c);
        fill(b, 1);
        import = IMPORT(observer, EXPORT(b));
        ASSERT_FILLED(import, 1);
        ASSERT_EQ(daemon_status(observer).n_clients, 2);

        shmc_release_many(2, (shmc_buffer *[]){ b, import });
        ASSERT_EQ(count_fds(getpid()), n_fds);
        WAIT_UNTIL(daemon_status(observer).n_clients == 1);
        ASSERT_EQ(heap_info(observer, NULL).n_buffers, 0);
        shmc_disconnect(observer);
        ASSERT_EQ(count_mappings("memfd:shmd"), 0);

        ck_assert_ptr_null(shmc_disconnect(NULL));
        ck_assert_ptr_null(shmc_release(NULL));
        shmc_release_many(0, NULL);
}

static const char *own_status(const char *key) {
        const char *line = strstr(read_file("/proc/self/status"), key);

        return format("%.*s", (int)strcspn(line, "\n"), line);
}

static const char *footprint(void) {
        return format("%s %s %s %s %s", own_status("Threads:"), own_status("SigBlk:"),
                      own_status("SigIgn:"), own_status("SigCgt:"),
                      RUN("ls", "/proc/self/fd").output);
}

TEST(library_leaves_no_thread_handler_or_inherited_descriptor) {
        struct daemon *d = DAEMON_START();
        const char *before = footprint();
        shmc *c = daemon_connect(d);
        shmc_buffer *buffers[300];
        size_t n_fds = count_fds(getpid());

        for (size_t i = 0; i < ARRAY_SIZE(buffers); i += 2) {
                buffers[i] = ALLOC(c, 100, .flags = i % 4 ? SHMC_DEDICATED : 0);
                buffers[i + 1] = IMPORT(c, EXPORT(buffers[i]), .flags = SHMC_READ_ONLY);
        }
        ASSERT_EQ(count_fds(getpid()), n_fds);
        ck_assert_str_eq(footprint(), before);
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        shmc_disconnect(c);
}

TEST(segments_grow_and_shrink_with_demand) {
        struct daemon *d = DAEMON_START();
        shmc *c = daemon_connect(d);
        shmc_buffer *buffers[200];
        size_t n_keeper_fds;

        shmc_release(ALLOC(c, 1));
        ck_assert_uint_le(heap_info(c, NULL).reserved, 8 * MIB);
        n_keeper_fds = count_fds(daemon_keeper_pid(d));

        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
                buffers[i] = ALLOC(c, MIB);
        ck_assert_uint_ge(heap_info(c, NULL).reserved, 200 * MIB);
        ck_assert_uint_gt(count_mappings("memfd:shmd"), 1);
        ck_assert_uint_lt(count_mappings("memfd:shmd"), 50);

        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        ck_assert_uint_le(count_mappings("memfd:shmd"), 1);
        WAIT_UNTIL(heap_info(c, NULL).reserved == 0);
        WAIT_UNTIL(count_fds(daemon_keeper_pid(d)) < n_keeper_fds);

        /* The mapping that was kept is of a segment that has gone. */
        buffers[0] = ALLOC(c, 100);
        fill(buffers[0], 1);
        shmc_release(buffers[0]);
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(count_mappings("memfd:shmd"), 0);
        shmc_disconnect(c);
}

static void hoard(struct child *parent, void *argument) {
        shmc *c = CONNECT(.name = "hoarder");
        shmc_buffer *buffers[N_HELD / 10];
        uint64_t sizes[ARRAY_SIZE(buffers)];

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
                sizes[i] = 1000;
        for (int round = 0; round < 10; round++)
                ASSERT_OK(shmc_alloc_many(c, ARRAY_SIZE(sizes), sizes, NULL, buffers));
        fill(buffers[7], 1);
        tell(parent, EXPORT(buffers[7]));
        linger();
}

static int count_row(const struct msg_buffer_row *row, const struct msg_holder holders[], void *n) {
        ++*(size_t *)n;
        return 0;
}

#define N_HOLDERS 200 /* more than a row has room for, and with these names than a page */

static int count_holders(const struct msg_holder holders[], uint32_t n, void *ret) {
        for (size_t i = 0; i < n; i++) {
                ASSERT_EQ(strlen(holders[i].name), 255);
                ck_assert(i == 0 || holders[i].client > holders[i - 1].client);
        }
        *(size_t *)ret += n;
        return 0;
}

static int count_of_buffer(const struct msg_buffer_row *row, const struct msg_holder holders[],
                           void *n) {
        return count_holders(holders, row->n_listed, n);
}

static int count_of_set(const struct msg_set_row *row, const struct msg_holder holders[], void *n) {
        return count_holders(holders, row->n_listed, n);
}

TEST(listings_have_every_holder) {
        shmc *c = daemon_connect(DAEMON_START()), *clients[N_HOLDERS];
        shmc_buffer *b = ALLOC(c, 100), *buffers[N_HOLDERS];
        const char *token = EXPORT(b, .flags = SHMC_HOLD);
        size_t n_of_buffers = 0, n_of_sets = 0;
        shmc_set *sets[N_HOLDERS];

        shmc_release(b);
        PUBLISH(c, "model", 1);
        for (size_t i = 0; i < N_HOLDERS; i++) {
                clients[i] = CONNECT(.name = format("%255zu", i));
                buffers[i] = IMPORT(clients[i], token, .flags = SHMC_NO_MAP);
                sets[i] = OPEN_VERSION(clients[i], "model", .flags = SHMC_NO_MAP);
        }
        ASSERT_OK(inspect_buffers(c, NULL, count_of_buffer, &n_of_buffers));
        ASSERT_OK(inspect_sets(c, NULL, count_of_set, &n_of_sets));
        ASSERT_EQ(n_of_buffers, N_HOLDERS);
        ASSERT_EQ(n_of_sets, N_HOLDERS);

        shmc_release_many(N_HOLDERS, buffers);
        for (size_t i = 0; i < N_HOLDERS; i++) {
                shmc_set_close(sets[i]);
                shmc_disconnect(clients[i]);
        }
        shmc_disconnect(c);
}

TEST(killed_client_gives_back_ten_thousand_buffers) {
        struct daemon *d = DAEMON_START();
        struct child *child = child_start(hoard, NULL);
        const char *pid = format("%d", child->pid), *line;
        shmc *c = daemon_connect(d);
        shmc_buffer *b = IMPORT(c, hear(child));
        size_t n_listed = 0;

        ASSERT_EQ(heap_info(c, NULL).used, N_HELD * 1000);
        ASSERT_OK(inspect_buffers(c, NULL, count_row, &n_listed));
        ASSERT_EQ(n_listed, N_HELD);

        child_kill(child);
        WAIT_UNTIL(heap_info(c, NULL).n_buffers == 1);
        ASSERT_EQ(heap_info(c, NULL).used, 1000);
        ASSERT_FILLED(b, 1);

        line = daemon_wait_for_log(d, "10000 buffers");
        ASSERT_CONTAINS(line, "hoarder");
        ASSERT_CONTAINS(line, pid);
        ck_assert_uint_lt(count_occurrences(daemon_log(d), "\n"), 20);
        shmc_release(b);
        shmc_disconnect(c);
}
