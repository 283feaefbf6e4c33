/* SPDX-License-Identifier: MIT */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/text.h"
#include "tests/support/asserts.h"
#include "tests/support/child.h"

#define KILLED (128 + SIGKILL)

static void end_child(void *argument) {
        struct child *child = argument;
        int status;

        if (child->pid == 0)
                return;
        kill(child->pid, SIGKILL);
        status = child_wait(child);
        ASSERT(status == 0 || status == KILLED, "a child ended with status %d", status);
}

struct child *child_start_as(struct identity identity, child_function *function, void *argument) {
        struct child *child = test_alloc(sizeof(*child));
        int fds[2];

        if (identity.uid != 0)
                test_needs_root();
        ASSERT_SYS(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds));
        fflush(NULL);
        child->pid = ASSERT_SYS(fork());
        child->fd = fds[child->pid == 0];
        close(fds[child->pid != 0]);
        if (child->pid == 0) {
                become(&identity);
                function(child, argument);
                _exit(EXIT_SUCCESS);
        }
        test_defer(end_child, child);
        return child;
}

struct child *child_start(child_function *function, void *argument) {
        return child_start_as((struct identity){}, function, argument);
}

int child_wait(struct child *child) {
        int status;

        ASSERT(child->pid > 0, "the child has been waited for already");
        status = wait_for_exit(child->pid);
        child->pid = 0;
        return status;
}

void child_join(struct child *child) {
        ASSERT_EQ(child_wait(child), 0);
        closep(&child->fd);
}

void child_kill(struct child *child) {
        ASSERT(child->pid > 0, "the child has been waited for already");
        ASSERT_SYS(kill(child->pid, SIGKILL));
        ASSERT_EQ(child_wait(child), KILLED);
}

void tell(struct child *other, const char *text) {
        ASSERT(TEMP_FAILURE_RETRY(send(other->fd, text, strlen(text) + 1, MSG_NOSIGNAL)) > 0,
               "cannot tell the other process: %s", strerror(errno));
}

const char *hear(struct child *other) {
        ssize_t size;
        char *text;

        wait_for_fd(other->fd, POLLIN);
        size = recv(other->fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
        ASSERT(size > 0, "the other process has ended");
        text = test_alloc((size_t)size);
        ASSERT_EQ(recv(other->fd, text, (size_t)size, 0), size);
        return text;
}

void tell_number(struct child *other, uint64_t number) {
        tell(other, format("%" PRIu64, number));
}

uint64_t hear_number(struct child *other) {
        const char *text = hear(other);
        uint64_t number = 0;

        ASSERT(parse_u64(text, &number) == 0, "heard \"%s\" instead of a number", text);
        return number;
}

void meet(struct child *other) {
        tell(other, "here");
        ASSERT_CONTAINS(hear(other), "here");
}

void linger(void) {
        for (;;)
                pause();
}
