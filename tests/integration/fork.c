/* SPDX-License-Identifier: MIT */
#include <signal.h>

#include "tests/support/harness.h"

/* _Fork() runs no handlers, so the library is not told. */
static pid_t (*const forks[])(void) = { fork, _Fork };

static void use_inherited_handles(shmc *c, shmc_buffer *b, const char *token) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };
        shmc_buffer *import;
        char byte;

        ASSERT_ALLOC_FAILS(c, 1, -ECHILD, "fork");
        ASSERT_IMPORT_FAILS(c, token, -ECHILD, "fork");
        ASSERT_EXPORT_FAILS(b, -ECHILD, "fork");
        ASSERT_FAILS(shmc_revoke(c, token), -ECHILD, "fork");
        ASSERT_FAILS(shmc_heap_get_info(c, NULL, &info), -ECHILD, "fork");
        ASSERT_FAILS(shmc_read(b, 0, &byte, 1), -ECHILD, "fork");
        ASSERT_FAILS(shmc_sync(c), -ECHILD, "fork");
        memcpy(shmc_buffer_address(b), "child", 5);

        import = IMPORT(CONNECT(), token);
        shmc_release(b);
        shmc_disconnect(c);
        ASSERT_OK(shmc_write(import, 5, " too", 5));
}

TEST(child_cannot_use_or_harm_inherited_handles, .n_loops = ARRAY_SIZE(forks)) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *b = ALLOC(c, 100);
        const char *token = EXPORT(b);
        pid_t pid = ASSERT_SYS(forks[_i]());

        if (pid == 0) {
                use_inherited_handles(c, b, token);
                _exit(EXIT_SUCCESS);
        }
        ASSERT_EQ(wait_for_exit(pid), 0);
        WAIT_UNTIL(daemon_status(c).n_clients == 1);
        ASSERT_EQ(heap_info(c, NULL).n_buffers, 1);
        ck_assert_str_eq(shmc_buffer_address(b), "child too");
        shmc_release(b);
        ASSERT_EQ(heap_info(c, NULL).n_buffers, 0);
        shmc_disconnect(c);
}

static void leave_a_child(struct child *test, void *argument) {
        pid_t pid;

        ALLOC(CONNECT(), 100, .flags = SHMC_NO_INHERIT);
        pid = ASSERT_SYS(forks[*(int *)argument]());
        if (pid > 0)
                tell_number(test, (uint64_t)pid);
        linger();
}

TEST(references_end_although_a_child_lives_on, .n_loops = ARRAY_SIZE(forks)) {
        struct daemon *d = DAEMON_START();
        struct child *parent = child_start(leave_a_child, &_i);
        pid_t orphan = (pid_t)hear_number(parent);
        shmc *c = daemon_connect(d);

        ASSERT_EQ(heap_info(c, NULL).n_buffers, 1);
        child_kill(parent);
        WAIT_UNTIL(heap_info(c, NULL).n_buffers == 0);
        wait_until_asleep(orphan);
        ASSERT_SYS(kill(orphan, SIGKILL));
        shmc_disconnect(c);
}

static void become_another_program(struct child *parent, void *argument) {
        ALLOC(CONNECT(), 100);
        meet(parent);
        ASSERT_SYS(execlp("sleep", "sleep", "60", NULL));
}

TEST(references_end_at_exec) {
        struct daemon *d = DAEMON_START();
        struct child *child = child_start(become_another_program, NULL);
        shmc *c = daemon_connect(d);

        WAIT_UNTIL(heap_info(c, NULL).n_buffers == 1);
        meet(child);
        WAIT_UNTIL(heap_info(c, NULL).n_buffers == 0);
        child_kill(child);
        shmc_disconnect(c);
}
