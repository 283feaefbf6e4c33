/* SPDX-License-Identifier: MIT */

/* What a forked child holds of its parent's memory, and for how long. */

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/support/harness.h"
#include "tests/support/sets.h"

#define SIZE 4096
#define N_NEIGHBOURS 32

static void assert_bytes(const void *address, size_t size, uint8_t value) {
        for (size_t i = 0; i < size; i++)
                ASSERT_EQ(((const uint8_t *)address)[i], value);
}

static shmc_buffer *alloc_filled(shmc *c, uint64_t flags, uint8_t value) {
        shmc_buffer *b = ALLOC(c, SIZE, .flags = flags);

        memset(shmc_buffer_address(b), value, SIZE);
        return b;
}

/* The kernel does the access, and tells of a fault without a signal. */
static bool faults(const void *address) {
        CLEANUP_CLOSE int fd = ASSERT_SYS(memfd_create("probe", MFD_CLOEXEC));

        return write(fd, address, 1) < 0 && errno == EFAULT;
}

static uint64_t count_buffers(shmc *c) {
        return heap_info(c, NULL).n_buffers;
}

/* Takes whatever room has come free, and overwrites it. */
static void reuse_heap(shmc *c) {
        shmc_buffer *others[N_NEIGHBOURS];

        for (size_t i = 0; i < N_NEIGHBOURS; i++)
                others[i] = alloc_filled(c, 0, 'B');
        shmc_release_many(N_NEIGHBOURS, others);
}

static void close_all_but(int kept) {
        for (int fd = 3; fd < 1024; fd++)
                if (fd != kept)
                        close(fd);
}

/* Does as its parent says: a letter, and the position of a buffer. */
static void hold(struct child *parent, void *argument) {
        shmc_buffer **buffers = argument;

        for (;;) {
                const char *order = hear(parent);
                size_t i = (size_t)(order[1] - '0');

                if (*order == 'r')
                        assert_bytes(shmc_buffer_address(buffers[i]), SIZE, 'A');
                else if (*order == 'x')
                        shmc_release(buffers[i]);
                else if (*order == 'c')
                        close_all_but(parent->fd);
                else if (*order == 'e')
                        execlp("sleep", "sleep", "60", NULL);
                tell(parent, "done");
        }
}

static void order(struct child *child, const char *what) {
        tell(child, what);
        hear(child);
}

static const uint64_t kinds[] = { 0, SHMC_DEDICATED, SHMC_GUARD };

TEST(child_holds_a_buffer_that_its_parent_releases, .n_loops = ARRAY_SIZE(kinds)) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *b = alloc_filled(c, kinds[_i], 'A');
        struct child *child = child_start(hold, &b);

        shmc_release(b);
        shmc_release(ALLOC(c, 1));
        ASSERT_EQ(count_buffers(c), 1);
        reuse_heap(c);
        order(child, "r0");
        child_kill(child);
        WAIT_UNTIL(count_buffers(c) == 0);
        WAIT_UNTIL(daemon_status(c).n_clients == 1);
        shmc_disconnect(c);
}

TEST(holds_end_one_by_one_and_at_exec_whatever_is_closed, .n_loops = 2) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *buffers[4];
        struct child *child;

        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
                buffers[i] = alloc_filled(c, 0, 'A');
        child = child_start(hold, buffers);
        shmc_release_many(ARRAY_SIZE(buffers), buffers);

        for (uint64_t left = ARRAY_SIZE(buffers); left > 1; left--) {
                if (_i)
                        order(child, "c0");
                reuse_heap(c);
                ASSERT_EQ(count_buffers(c), left);
                order(child, format("x%" PRIu64, left - 1));
                WAIT_UNTIL(count_buffers(c) == left - 1);
        }
        reuse_heap(c);
        order(child, "r0");
        tell(child, "e0");
        WAIT_UNTIL(count_buffers(c) == 0);
        ASSERT(!has_exited(child->pid), "the child ended instead of calling exec");
        child_kill(child);
        shmc_disconnect(c);
}

TEST(last_release_leaves_nothing_of_the_child) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *buffers[] = { alloc_filled(c, 0, 'A'), alloc_filled(c, 0, 'A') };
        struct child *child = child_start(hold, buffers);

        order(child, "x0");
        order(child, "x1");
        WAIT_UNTIL(daemon_status(c).n_clients == 1);
        ASSERT_EQ(count_buffers(c), 2);
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        ASSERT_EQ(count_buffers(c), 0);
        shmc_disconnect(c);
}

TEST(holds_need_no_front_end_at_the_fork_and_outlast_any) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        shmc_buffer *buffers[] = { alloc_filled(c, 0, 'A'), alloc_filled(c, 0, 'A') };
        struct child *child, *gone;

        daemon_end_front(d, SIGKILL);
        child = child_start(hold, buffers);
        gone = child_start(hold, buffers);
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        daemon_start(d);
        WAIT_UNTIL(daemon_status(c).n_clients == 3);

        daemon_end_front(d, SIGKILL);
        child_kill(gone);
        tell(child, "x1");
        daemon_start(d);
        hear(child);
        WAIT_UNTIL(count_buffers(c) == 1);

        daemon_restart(d, SIGTERM);
        reuse_heap(c);
        order(child, "r0");
        child_kill(child);
        WAIT_UNTIL(count_buffers(c) == 0);
        shmc_disconnect(c);
}

TEST(child_does_not_wait_for_a_daemon_that_has_gone) {
        struct daemon *d = DAEMON_START();
        shmc *c = CONNECT(.timeout_usec = SHMC_FOREVER);
        shmc_buffer *buffers[] = { alloc_filled(c, 0, 'A'), alloc_filled(c, 0, 'A') };
        struct child *early = child_start(hold, buffers), *late;

        daemon_stop(d);
        late = child_start(hold, buffers);
        order(early, "x1");
        order(late, "x1");
        order(early, "r0");
        order(late, "r0");
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        shmc_disconnect(c);
}

static int note_holder(const struct msg_buffer_row *row, const struct msg_holder holders[],
                       void *ret) {
        *(uint32_t *)ret =
                row->n_listed == 1 && strstr(holders[0].name, "forked") ? holders[0].pid : 0;
        return 0;
}

static pid_t only_holder(shmc *c) {
        uint32_t pid = 0;

        ASSERT_OK(inspect_buffers(c, NULL, note_holder, &pid));
        return (pid_t)pid;
}

/* As a program that puts itself in the background does. */
static void fork_twice(struct child *test, void *argument) {
        shmc_buffer *b = alloc_filled(CONNECT(), 0, 'A');

        for (int i = 0; i < 2; i++) {
                if (ASSERT_SYS(fork()) > 0)
                        _exit(EXIT_SUCCESS);
                if (*(int *)argument)
                        close_all_but(test->fd);
        }
        tell_number(test, (uint64_t)getpid());
        hold(test, &b);
}

TEST(grandchild_holds_what_its_parent_and_grandparent_have_left, .n_loops = 2) {
        struct daemon *d = DAEMON_START();
        struct child *first = child_start(fork_twice, &_i);
        pid_t grandchild = (pid_t)hear_number(first);
        shmc *c = daemon_connect(d);

        WAIT_UNTIL(only_holder(c) == grandchild && daemon_status(c).n_clients == 2);
        reuse_heap(c);
        order(first, "r0");
        ASSERT_SYS(kill(grandchild, SIGKILL));
        WAIT_UNTIL(count_buffers(c) == 0);
        shmc_disconnect(c);
}

static void fork_without_a_daemon(struct child *parent, void *argument) {
        hear(parent);
        if (ASSERT_SYS(fork()) > 0)
                _exit(EXIT_SUCCESS);
        tell_number(parent, (uint64_t)getpid());
        hold(parent, argument);
}

TEST(grandchild_shares_the_holds_of_a_child_that_cannot_connect) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = alloc_filled(c, 0, 'A');
        struct child *child = child_start(fork_without_a_daemon, &b);
        pid_t grandchild;

        shmc_release(b);
        daemon_end_front(d, SIGTERM);
        tell(child, "fork");
        grandchild = (pid_t)hear_number(child);
        WAIT_UNTIL(has_exited(child->pid));
        daemon_start(d);
        reuse_heap(c);
        ASSERT_EQ(count_buffers(c), 1);
        order(child, "r0");
        ASSERT_SYS(kill(grandchild, SIGKILL));
        WAIT_UNTIL(count_buffers(c) == 0);
        shmc_disconnect(c);
}

static const char *const tight_limits[] = { "[Limits]\nChildren=1\n", "[Limits]\nBuffers=3\n" };

TEST(children_past_a_limit_hold_together, .n_loops = ARRAY_SIZE(tight_limits)) {
        struct daemon *d = DAEMON_START(.split = true, .config = tight_limits[_i]);
        shmc *c = daemon_connect(d);
        shmc_buffer *buffers[] = { alloc_filled(c, 0, 'A'), alloc_filled(c, 0, 'A') };
        struct child *children[3];

        for (size_t i = 0; i < ARRAY_SIZE(children); i++)
                children[i] = child_start(hold, buffers);
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        ASSERT_OK(shmc_sync(c));
        child_kill(children[0]);
        child_kill(children[1]);
        daemon_restart(d, SIGKILL);
        WAIT_UNTIL(daemon_status(c).n_clients == 2 + (uint64_t)_i);
        ASSERT_EQ(count_buffers(c), 2);

        child_kill(children[2]);
        WAIT_UNTIL(count_buffers(c) == 0);
        shmc_disconnect(c);
}

TEST(holds_past_a_limit_end_although_other_children_go_on, .n_loops = 2) {
        shmc *c = daemon_connect(DAEMON_START(.config = "[Limits]\nBuffers=100\n"));
        static const uint64_t sizes[60];
        shmc_buffer *buffers[ARRAY_SIZE(sizes)];
        struct child *idle, *worker;

        /* In the second loop, the one that stays is past the limit itself. */
        ASSERT_OK(shmc_alloc_many(c, _i ? 55 : 1, sizes, NULL, buffers));
        idle = child_start(hold, buffers);
        shmc_release_many(_i ? 55 : 1, buffers);
        for (int round = 0; round < 10; round++) {
                size_t n = _i ? 25 : ARRAY_SIZE(sizes);

                ASSERT_OK(shmc_alloc_many(c, n, sizes, NULL, buffers));
                worker = child_start(hold, buffers);
                shmc_release_many(n, buffers);
                ASSERT_OK(shmc_sync(c));
                child_kill(worker);
                /* The first shares the overflow of the one that stays. */
                WAIT_UNTIL(count_buffers(c) <= (_i ? 55 + 5 : 1));
        }
        child_kill(idle);
        WAIT_UNTIL(count_buffers(c) == 0);
        shmc_disconnect(c);
}

TEST(child_holds_more_than_the_lifeline_has_room_for) {
        static shmc_buffer *buffers[32 * SHMC_BATCH_MAX];
        static const uint64_t sizes[SHMC_BATCH_MAX];
        shmc *c = daemon_connect(DAEMON_START());
        struct child *child;

        for (size_t i = 0; i < ARRAY_SIZE(buffers); i += SHMC_BATCH_MAX)
                ASSERT_OK(shmc_alloc_many(c, SHMC_BATCH_MAX, sizes, NULL, buffers + i));
        child = child_start(hold, buffers);
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        ASSERT_EQ(count_buffers(c), ARRAY_SIZE(buffers));
        child_kill(child);
        WAIT_UNTIL(count_buffers(c) == 0);
        shmc_disconnect(c);
}

static void close_set(struct child *parent, void *s) {
        const uint8_t *address = shmc_set_find(s, "weight")->address;
        uint8_t first = *address;

        meet(parent);
        meet(parent);
        ASSERT_EQ(*address, first);
        shmc_set_close(s);
        linger();
}

static int note_old_holder(const struct msg_set_row *row, const struct msg_holder holders[],
                           void *ret) {
        if (row->state == PROTO_VERSION_OLD && row->n_listed == 1)
                *(pid_t *)ret = (pid_t)holders[0].pid;
        return 0;
}

TEST(child_keeps_an_old_version_on_the_account_until_it_closes_it, .n_loops = 2) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *s = build_sample(OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE), 1);
        struct child *child;
        pid_t holder = 0;

        ASSERT_OK(shmc_set_commit(s));
        if (_i) {
                PUBLISH(c, "net", 2);
                ASSERT_OK(shmc_set_resume(s, NULL));
        }
        child = child_start(close_set, s);
        meet(child);
        PUBLISH(c, "net", 3);
        ASSERT_OK(shmc_set_resume(s, NULL));

        WAIT_UNTIL(inspect_sets(c, NULL, note_old_holder, &holder) >= 0 && holder == child->pid);
        ASSERT_EQ(count_buffers(c), 2 * SAMPLE_BUFFERS);
        meet(child);
        WAIT_UNTIL(count_buffers(c) == SAMPLE_BUFFERS);
        ASSERT(!has_exited(child->pid), "the child has ended");
        shmc_set_close(s);
        shmc_disconnect(c);
}

#define N_PARTS 16

static void publish_parts(shmc *c, uint8_t value) {
        shmc_set *draft = OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE);

        for (size_t i = 0; i < N_PARTS; i++)
                memset(shmc_buffer_address(add_filled(draft, format("%zu", i), SIZE, 0, NULL)),
                       value, SIZE);
        commit_and_close(draft);
}

struct follower {
        shmc *c;
        shmc_set *s;
        bool is_done; /* atomic */
};

static void *follow_versions(void *argument) {
        struct follower *follower = argument;

        for (uint8_t value = 2; value < 12; value++) {
                publish_parts(follower->c, value);
                ASSERT_OK(shmc_set_resume(follower->s, NULL));
        }
        __atomic_store_n(&follower->is_done, true, __ATOMIC_SEQ_CST);
        return NULL;
}

/* 0 if all parts fault, or all are of one version. */
static int look_at_parts(const uint8_t *const parts[N_PARTS]) {
        for (size_t i = 1; i < N_PARTS; i++)
                if (faults(parts[i]) != faults(parts[0]) ||
                    (!faults(parts[0]) && *parts[i] != *parts[0]))
                        return 1;
        return 0;
}

TEST(fork_during_a_resume_never_mixes_versions, .tags = "threads") {
        struct follower follower = { .c = daemon_connect(DAEMON_START()) };
        const uint8_t *parts[N_PARTS];
        pthread_t thread;

        publish_parts(follower.c, 1);
        follower.s = OPEN_VERSION(follower.c, "net");
        for (size_t i = 0; i < N_PARTS; i++)
                parts[i] = shmc_set_entry(follower.s, i)->address;
        ASSERT_EQ(pthread_create(&thread, NULL, follow_versions, &follower), 0);
        while (!__atomic_load_n(&follower.is_done, __ATOMIC_SEQ_CST)) {
                pid_t pid = ASSERT_SYS(fork());

                if (pid == 0)
                        _exit(look_at_parts(parts));
                ASSERT_EQ(wait_for_exit(pid), 0);
        }
        ASSERT_EQ(pthread_join(thread, NULL), 0);
        shmc_set_close(follower.s);
        shmc_disconnect(follower.c);
}

struct forbidden {
        const void *addresses[8], *allowed;
        size_t n;
};

static void find_nothing(struct child *parent, void *argument) {
        const struct forbidden *forbidden = argument;
        char text[256];

        for (size_t i = 0; i < forbidden->n; i++) {
                void *page = (void *)align_down((uintptr_t)forbidden->addresses[i], page_size());

                ASSERT(faults(forbidden->addresses[i]), "address %zu can be read", i);
                ASSERT(msync(page, 1, MS_ASYNC) == 0, "address %zu is free for other use", i);
                ASSERT_OK(shmc_explain(NULL, forbidden->addresses[i], text, sizeof(text)));
                ASSERT_CONTAINS(text, "did not inherit");
        }
        if (forbidden->allowed)
                assert_bytes(forbidden->allowed, SIZE, 'A');
        meet(parent);
        linger();
}

TEST(what_is_not_inherited_faults_and_is_not_held) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *neighbour = alloc_filled(c, 0, 'A');
        shmc_buffer *buffers[] = { alloc_filled(c, SHMC_NO_INHERIT, 'B'),
                                   alloc_filled(c, SHMC_NO_INHERIT | SHMC_GUARD, 'B'),
                                   IMPORT(c, EXPORT(neighbour), .flags = SHMC_NO_INHERIT) };
        shmc_set *sets[] = {
                build_sample(OPEN_DRAFT(c, "draft", .flags = SHMC_BUILD), 1),
                build_sample(OPEN_DRAFT(c, "cache", .flags = SHMC_BUILD | SHMC_WRITABLE), 1),
                build_sample(OPEN_DRAFT(c, "net", .flags = SHMC_BUILD | SHMC_NO_INHERIT), 1), NULL,
                NULL
        };
        struct forbidden forbidden = { .allowed = shmc_buffer_address(neighbour) };
        struct child *child;

        ASSERT_OK(shmc_set_commit(sets[1]));
        ASSERT_OK(shmc_set_commit(sets[2]));
        sets[3] = OPEN_VERSION(c, "net", .flags = SHMC_NO_INHERIT);
        commit_and_close(
                build_sample(OPEN_DRAFT(c, "other", .flags = SHMC_BUILD | SHMC_WRITABLE), 1));
        sets[4] = OPEN_VERSION(c, "other");
        ASSERT_OK(shmc_set_resume(sets[4], SHMC_OPTIONS(set, .flags = SHMC_WRITABLE)));
        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
                forbidden.addresses[forbidden.n++] = shmc_buffer_address(buffers[i]);
        for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
                forbidden.addresses[forbidden.n++] = shmc_set_find(sets[i], "weight")->address;

        child = child_start(find_nothing, &forbidden);
        meet(child);
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
                shmc_set_close(sets[i]);
        shmc_set_close(OPEN_VERSION(c, "cache", .flags = SHMC_WRITABLE));
        for (const char *const *name = STRINGS("cache", "net", "other"); *name; name++)
                ASSERT_OK(shmc_set_unlink(c, NULL, *name));
        shmc_release(neighbour);
        ASSERT_EQ(count_buffers(c), 1);
        shmc_disconnect(c);
}

TEST(child_that_could_not_be_given_holds_faults) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *b = alloc_filled(c, 0, 'A');
        struct rlimit limit, none;
        pid_t pid;

        ASSERT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
        none = (struct rlimit){ 0, limit.rlim_max };
        ASSERT_SYS(setrlimit(RLIMIT_NOFILE, &none));
        pid = fork();
        ASSERT_SYS(setrlimit(RLIMIT_NOFILE, &limit));
        if (ASSERT_SYS(pid) == 0) {
                bool does_fault = faults(shmc_buffer_address(b));

                shmc_release(b);
                _exit(!does_fault);
        }
        ASSERT_EQ(wait_for_exit(pid), 0);
        assert_bytes(shmc_buffer_address(b), SIZE, 'A');
        shmc_release(b);
        shmc_disconnect(c);
}

static void fork_in_an_empty_root(struct child *test, void *argument) {
        shmc *c = CONNECT();
        shmc_buffer *b = alloc_filled(c, 0, 'A');

        ASSERT_SYS(chroot(test_folder()));
        if (ASSERT_SYS(fork()) > 0)
                _exit(EXIT_SUCCESS);
        tell_number(test, (uint64_t)getpid());
        hold(test, &b);
}

TEST(child_holds_without_proc) {
        struct daemon *d = (test_needs_root(), DAEMON_START());
        struct child *first = child_start(fork_in_an_empty_root, NULL);
        pid_t second = (pid_t)hear_number(first);
        shmc *c = daemon_connect(d);

        WAIT_UNTIL(only_holder(c) == second);
        reuse_heap(c);
        order(first, "r0");
        ASSERT_SYS(kill(second, SIGKILL));
        WAIT_UNTIL(count_buffers(c) == 0);
        shmc_disconnect(c);
}

TEST(spawning_tells_the_daemon_nothing) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *b = ALLOC(c, 1);
        uint64_t state_size = daemon_status(c).state_size;
        pid_t pid;

        ASSERT_EQ(posix_spawnp(&pid, "true", NULL, NULL, (char *const *)STRINGS("true"), environ),
                  0);
        ASSERT_EQ(wait_for_exit(pid), 0);
        ASSERT_EQ(daemon_status(c).state_size, state_size);
        shmc_release(b);
        shmc_disconnect(c);
}
