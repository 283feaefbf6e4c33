/* SPDX-License-Identifier: MIT */

/* Reads and writes whole blocks, and holds back signals while there is something to clean up. */

#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "client/shmctl/io.h"

static volatile sig_atomic_t deferred_signal;

/* Whether to try again after a failure. An inherited descriptor may be non-blocking. */
static bool await_retry(int fd, short events) {
        if (errno == EAGAIN)
                return poll(&(struct pollfd){ .fd = fd, .events = events }, 1, -1) >= 0 ||
                       errno == EINTR;
        return errno == EINTR;
}

ssize_t read_fully(int fd, const char *name, void *data, size_t size, struct error *error) {
        size_t done = 0;

        while (done < size) {
                ssize_t n = read(fd, (uint8_t *)data + done, size - done);

                if (n == 0)
                        break;
                if (n > 0)
                        done += (size_t)n;
                else if (!await_retry(fd, POLLIN))
                        return fail_errno(error, "cannot read %s: %m", name);
        }
        return (ssize_t)done;
}

int write_fully(int fd, const char *name, const void *data, size_t size, struct error *error) {
        size_t done = 0;

        while (done < size) {
                ssize_t n;

                if (deferred_signal)
                        return fail(error, -EINTR, "interrupted while writing to %s", name);
                n = write(fd, (const uint8_t *)data + done, size - done);
                if (n >= 0)
                        done += (size_t)n;
                else if (!await_retry(fd, POLLOUT))
                        return fail_errno(error, "cannot write to %s: %m", name);
        }
        return 0;
}

int flush_stdout(struct error *error) {
        errno = 0; /* an earlier write's is long gone */
        if (fflush(stdout) != 0 || ferror(stdout))
                return fail_errno(error, "cannot write to standard output: %m");
        return 0;
}

static void defer(int number) {
        deferred_signal = number;
}

void interrupts_defer(void) {
        static const int numbers[] = { SIGHUP, SIGINT, SIGTERM };
        const struct sigaction deferring = { .sa_handler = defer, .sa_flags = SA_RESETHAND };

        for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
                struct sigaction old;

                if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
                        sigaction(numbers[i], &deferring, NULL);
        }
}

void interrupts_deliver(void) {
        if (deferred_signal)
                raise(deferred_signal);
}
