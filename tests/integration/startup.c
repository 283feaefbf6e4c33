/* SPDX-License-Identifier: MIT */

/* The configuration, the socket file, the log and stopping. */

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sysexits.h>

#include "tests/support/harness.h"
#include "tests/support/sets.h"

static struct outcome check_config(const struct daemon *d) {
        return RUN(d->program, "--check-config", format("--config=%s", d->config_path));
}

TEST(configuration_takes_effect) {
        struct daemon *d = DAEMON_NEW(.config = "# a comment\n"
                                                "[Device host]\n"
                                                "Capacity=1G\n"
                                                "UserQuota=25%\n"
                                                "\n"
                                                "[Heap frames]\n"
                                                "Device=host\n"
                                                "MaxSize = 1.5 MiB\n"
                                                "Owner=4001\n"
                                                "Group=4002\n"
                                                "Mode=0660\n"
                                                "Guard=yes\n"
                                                "[Heap bare]\n");
        struct shmc_heap_info info;
        shmc *c;

        ASSERT_EQ(check_config(d).status, 0);
        c = daemon_connect(daemon_start(d));
        ASSERT_EQ(heap_info(c, NULL).max_size, 256 * MIB);
        ASSERT_EQ(heap_info(c, "bare").max_size, GIB);
        info = heap_info(c, "frames");
        ASSERT_EQ(info.max_size, 1536 * KIB);
        ASSERT_EQ(info.uid, 4001);
        ASSERT_EQ(info.gid, 4002);
        ASSERT_EQ(info.mode, 0660);
        ASSERT_EQ(info.flags, SHMC_GUARD);
        shmc_disconnect(c);
}

TEST(own_heaps_can_be_turned_off) {
        shmc *c = daemon_connect(DAEMON_START(.config = "[Device host]\nUserQuota=0\n[Heap a]\n"));

        ASSERT_ALLOC_FAILS(c, 1, -EACCES, "UserQuota");
        shmc_release(ALLOC(c, 1, .heap = "a"));
        shmc_disconnect(c);
}

TEST(wrong_configuration_names_file_line_and_key) {
        static const struct {
                const char *text;
                int line;
                const char *key;
        } wrong[] = {
                { "[Daemon]\nDefaultDevise=host\n", 2, "DefaultDevise" },
                { "[Daemon]\n\n# why\nDefaultDevice=abacus:0\n", 4, "DefaultDevice" },
                { "[Daemon]\nAdminGroup=no-such-group\n", 2, "AdminGroup" },
                { "MaxSize=1G\n", 1, "MaxSize" },
                { "[Daemon]\n[Heaps a]\nMaxSize=1G\n", 2, "Heaps" },
                { "[Heap a/b]\nMaxSize=1G\n", 1, "a/b" },
                { "[Heap a]\nMode=0600\nMaxSize=lots\n", 3, "MaxSize" },
                { "[Heap a]\nMaxSize=99999999999T\n", 2, "MaxSize" },
                { "[Heap a]\nMaxSize\n", 2, "" },
                { "[Heap a]\nMode=0999\n", 2, "Mode" },
                { "[Heap a]\nOwner=no-such-user\n", 2, "Owner" },
                { "[Heap a]\nGuard=perhaps\n", 2, "Guard" },
                { "[Device host]\nUserQuota=101%\n", 2, "UserQuota" },
                { "[Device host]\nRoute=legacy\n", 2, "Route" },
                { "[Device ascend]\nRoute=scenic\n", 2, "Route" },
                { "[Limits]\nConnections=-1\n", 2, "Connections" },
        };
        struct daemon *d = DAEMON_NEW();
        struct outcome outcome;

        for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
                write_file(d->config_path, wrong[i].text);
                outcome = check_config(d);
                ASSERT(outcome.status == 1, "status %d for %s", outcome.status, wrong[i].text);
                ASSERT_CONTAINS(outcome.output, format("%s:%d:", d->config_path, wrong[i].line));
                ASSERT_CONTAINS(outcome.output, wrong[i].key);
        }

        ASSERT_EQ(daemon_try_start(d), EX_CONFIG);
        ASSERT_CONTAINS(daemon_wait_for_log(d, format("%s:2:", d->config_path)), "Connections");
        ck_assert_int_lt(access(d->socket, F_OK), 0);

        ASSERT_SYS(unlink(d->config_path));
        outcome = check_config(d);
        ASSERT_EQ(outcome.status, 1);
        ASSERT_CONTAINS(outcome.output, d->config_path);
}

TEST(wrong_usage_has_its_own_status) {
        struct daemon *d = DAEMON_NEW();
        const char *socket = format("--socket=%s", d->socket);
        const char *config = format("--config=%s", d->config_path);
        const char *attach = format("--attach=%s", d->keeper_socket);
        struct outcome no_keeper = RUN(d->program, socket, config, attach);

        ASSERT_EQ(no_keeper.status, 1);
        ASSERT_CONTAINS(no_keeper.output, d->keeper_socket);
        ASSERT_EQ(RUN(d->program, socket, config, "--nonsense").status, 2);
        ASSERT_EQ(RUN(d->program, socket, config, "stray").status, 2);
        ASSERT_EQ(RUN(d->program, socket, config, "--log-level=loud").status, 2);
        ASSERT_EQ(RUN(d->program, socket, config, "--keeper", attach).status, 2);
        ASSERT_CONTAINS(RUN(d->program, "--help").output, "--check-config");
}

static mode_t mode_of(const char *path) {
        struct stat status;

        ASSERT_SYS(lstat(path, &status));
        return status.st_mode;
}

TEST(sockets_have_their_modes_whatever_the_umask, .n_loops = 2) {
        struct daemon *d = DAEMON_NEW(.split = true);

        umask(_i ? 0 : 077);
        daemon_start(d);
        ASSERT_EQ(mode_of(d->socket) & 0666, 0666);
        ASSERT_EQ(mode_of(d->keeper_socket), S_IFSOCK | 0600);
}

TEST(only_a_dead_daemons_socket_is_replaced) {
        struct daemon *first = DAEMON_START(), *second = DAEMON_NEW(.socket = first->socket);
        pid_t keeper = daemon_keeper_pid(first);
        shmc *c;

        ASSERT_EQ(daemon_try_start(second), 1);
        daemon_wait_for_log(second, first->socket);
        c = CONNECT();
        ASSERT_EQ(daemon_status(c).pid, first->pid);
        shmc_disconnect(c);

        /* A private keeper must not outlive even this. */
        ASSERT_EQ(daemon_end_front(first, SIGKILL), 128 + SIGKILL);
        WAIT_UNTIL(process_state(keeper) == 0 || process_state(keeper) == 'Z');
        ck_assert(S_ISSOCK(mode_of(first->socket)));
        c = daemon_connect(daemon_start(second));
        ASSERT_EQ(daemon_status(c).pid, second->pid);
        shmc_disconnect(c);
}

TEST(file_that_is_no_socket_is_left_alone) {
        struct daemon *d = DAEMON_NEW();

        write_file(d->socket, "precious");
        ASSERT_EQ(daemon_try_start(d), 1);
        daemon_wait_for_log(d, d->socket);
        ck_assert_str_eq(read_file(d->socket), "precious");
}

static void stay_busy(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        EXPORT(ALLOC(c, 100), .flags = SHMC_HOLD, .ttl_usec = 100 * USEC_PER_SEC);
        ALLOC(c, 16 * MIB, .heap = "small");
        tell(parent, "asking");
        ALLOC(c, 1, .heap = "small", .wait_usec = SHMC_FOREVER);
}

/* SIGTERM to a plain daemon and to a split one, and then SIGINT. */
TEST(stop_is_clean_with_clients_at_work, .n_loops = 3) {
        struct daemon *d = DAEMON_START(.config = "[Heap small]\nMaxSize=16M\n", .split = _i == 1);
        struct child *child = child_start(stay_busy, NULL);
        pid_t keeper = daemon_keeper_pid(d);

        hear(child);
        wait_until_asleep(child->pid);
        ASSERT_EQ(daemon_end_front(d, _i == 2 ? SIGINT : SIGTERM), 0);
        daemon_stop(d);
        ASSERT_EQ(process_state(keeper), 0);
        ck_assert_int_lt(access(d->socket, F_OK), 0);
        ck_assert_int_lt(access(d->keeper_socket, F_OK), 0);
}

/* Opens the FIFO that stands for a slow directory service, once the front end is reading it. */
static int await_reader(const char *fifo) {
        int fd;

        WAIT_UNTIL((fd = open(fifo, O_WRONLY | O_NONBLOCK | O_CLOEXEC)) >= 0);
        return fd;
}

TEST(slow_reload_holds_up_no_client_no_later_reload_and_no_stop, .n_loops = 2) {
        struct daemon *d = DAEMON_START();
        shmc *c = CONNECT(.timeout_usec = PATIENCE_USEC);
        CLEANUP_CLOSE int fifo = -1;

        ASSERT_SYS(unlink(d->config_path));
        ASSERT_SYS(mkfifo(d->config_path, 0644));
        ASSERT_SYS(kill(d->pid, SIGHUP));
        fifo = await_reader(d->config_path);
        shmc_release(ALLOC(c, 100));
        shmc_disconnect(daemon_connect(d));

        ASSERT_SYS(unlink(d->config_path));
        write_file(d->config_path, "[Heap later]\n");
        ASSERT_SYS(kill(d->pid, SIGHUP));
        ASSERT_OK(shmc_sync(c));
        if (_i == 0) {
                closep(&fifo);
                daemon_wait_for_log(d, "later");
                shmc_release(ALLOC(c, 100, .heap = "later"));
        }
        shmc_disconnect(c);
        daemon_stop(d);
}

static void allocate(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        shmc_buffer *b = ALLOC(c, 100);

        fill(b, 1);
        ASSERT_FILLED(IMPORT(c, EXPORT(b), .flags = SHMC_READ_ONLY), 1);
        ASSERT_EQ(heap_info(c, NULL).uid, getuid());
        ASSERT_EQ(daemon_status(c).is_administrator, getuid() == 4001);
}

TEST(daemon_needs_no_root) {
        DAEMON_START(.identity.uid = 4001);
        child_join(child_start_as((struct identity){ .uid = 4001 }, allocate, NULL));
        child_join(child_start_as((struct identity){ .uid = 4002 }, allocate, NULL));
}

TEST(heap_changes_and_refusals_are_logged_but_no_allocation) {
        struct daemon *d = DAEMON_START();
        shmc *c = daemon_connect(d);

        CREATE_HEAP(c, "frames", .max_size = 16 * MIB);
        ASSERT_EQ(count_occurrences(daemon_log(d), "frames"), 1);
        for (int i = 0; i < 10; i++)
                shmc_release(ALLOC(c, MIB, .heap = "frames", .flags = i % 2 ? SHMC_DEDICATED : 0));
        ASSERT_EQ(count_occurrences(daemon_log(d), "frames"), 1);

        ASSERT_ALLOC_FAILS(c, 17 * MIB, -EDQUOT, "frames", .heap = "frames");
        daemon_wait_for_log(d, shmc_last_error());
        ASSERT_OK(shmc_heap_remove(c, "frames"));
        ASSERT_CONTAINS(daemon_wait_for_log(d, "emoved"), "frames");
        shmc_disconnect(c);
}

TEST(looking_for_a_set_or_unlinking_none_is_no_refusal) {
        struct daemon *d = DAEMON_START();
        shmc *c = daemon_connect(d);

        ASSERT_OPEN_FAILS(c, "absent", -ENOENT, .flags = SHMC_NO_MAP);
        ASSERT_FAILS(shmc_set_unlink(c, NULL, "absent"), -ENOENT, "absent");
        ASSERT_FAILS(shmc_set_unlink(c, "mistyped", "net"), -ENOENT, "mistyped");
        ASSERT_OPEN_FAILS(c, "needed", -ENOENT);
        daemon_wait_for_log(d, "needed");
        ASSERT_CONTAINS(daemon_log(d), "mistyped");
        ASSERT_EQ(count_occurrences(daemon_log(d), "absent"), 0);
        shmc_disconnect(c);
}

TEST(tokens_are_never_logged) {
        static const uint64_t kinds[] = { 0, SHMC_HOLD, SHMC_ONCE, SHMC_ANY_USER | SHMC_READ_ONLY };
        struct daemon *d = DAEMON_START(.log_level = "debug");
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, 100, .flags = SHMC_DEDICATED);
        const char *tokens[ARRAY_SIZE(kinds)], *sentences = "";

        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                tokens[i] = EXPORT(b, .flags = kinds[i]);
                ASSERT_IMPORT_FAILS(c, format("%sa", tokens[i]), -EINVAL, "");
                sentences = format("%s%s", sentences, shmc_last_error());
                shmc_release(IMPORT(c, tokens[i]));
                if (kinds[i] != SHMC_ONCE)
                        ASSERT_OK(shmc_revoke(c, tokens[i]));
                ASSERT_IMPORT_FAILS(c, tokens[i], -ESTALE, "");
                sentences = format("%s%s", sentences, shmc_last_error());
        }
        ASSERT_ALLOC_FAILS(c, UINT64_MAX, -EDQUOT, "");
        daemon_wait_for_log(d, shmc_last_error());
        shmc_release(b);
        shmc_disconnect(c);
        daemon_stop(d);

        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                for (const char *at = tokens[i]; strlen(at) >= 10; at++)
                        ASSERT(!strstr(format("%s%s", daemon_log(d), sentences),
                                       format("%.10s", at)),
                               "a piece of a token has been quoted");
}
