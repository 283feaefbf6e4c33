/* SPDX-License-Identifier: MIT */
#include <err.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "bench/workers/stopwatch.h"

#define SAMPLES_MAX (1U << 20)
#define SAMPLES_PER_STEP_MAX 1024

struct account {
        clockid_t clocks[8];
        size_t n_clocks;
        uint64_t nsec;
};

size_t work_size, work_count;

static struct account clients, servers;
static uint64_t samples[SAMPLES_MAX], sample_start;
static size_t n_samples;
static volatile sig_atomic_t is_stopped;
static int partner_fds[PARTNERS_MAX];
static size_t n_partners; /* 0 in a partner */

void require(int succeeded, const char *what) {
        if (!succeeded)
                err(EXIT_FAILURE, "%s", what);
}

void unavailable(const char *format, ...) {
        va_list arguments;

        printf("unavailable ");
        va_start(arguments, format);
        vprintf(format, arguments);
        va_end(arguments);
        printf("\n");
        exit(EXIT_SUCCESS);
}

void *array_new(size_t n, size_t size) {
        void *array = calloc(n, size);

        require(array != NULL, "calloc");
        return array;
}

void pages_read(const void *address, size_t size) {
        for (size_t i = 0, page = page_size(); i < size; i += page)
                (void)((const volatile char *)address)[i];
}

void pages_write(void *address, size_t size) {
        for (size_t i = 0, page = page_size(); i < size; i += page)
                ((volatile char *)address)[i] = 1;
}

void pages_advise(void *address, size_t size, int advice) {
        /* The kernel collapses only ranges that have a page. */
        for (size_t i = 0; advice == MADV_COLLAPSE && i < size; i += HUGE_PAGE_MIN)
                ((volatile char *)address)[i] = 1;
        if (advice != MADV_NORMAL && madvise(address, size, advice) < 0)
                unavailable("madvise() says \"%s\"", strerror(errno));
}

static void account_add(struct account *account, pid_t pid) {
        if (account->n_clocks == ARRAY_SIZE(account->clocks))
                errx(EXIT_FAILURE, "too many processes to count");
        errno = clock_getcpuclockid(pid, &account->clocks[account->n_clocks++]);
        require(errno == 0, "clock_getcpuclockid");
}

static uint64_t account_read(const struct account *account) {
        uint64_t sum = 0;

        for (size_t i = 0; i < account->n_clocks; i++)
                sum += clock_nsec(account->clocks[i]);
        return sum;
}

void cpu_resume(void) {
        servers.nsec -= account_read(&servers);
        clients.nsec -= account_read(&clients);
}

void cpu_pause(void) {
        clients.nsec += account_read(&clients);
        /* On one core, a server may not have got to the end of its work yet. */
        sched_yield();
        servers.nsec += account_read(&servers);
}

void sample_add(uint64_t value) {
        if (n_samples == SAMPLES_MAX)
                errx(EXIT_FAILURE, "too many samples in one step");
        samples[n_samples++] = value;
}

void sample_begin(void) {
        sample_start = clock_nsec(CLOCK_MONOTONIC);
}

void sample_end(void) {
        sample_add(clock_nsec(CLOCK_MONOTONIC) - sample_start);
}

static void leave_partners(void) {
        while (n_partners > 0)
                close(partner_fds[--n_partners]);
}

int partner_start(void (*function)(int fd)) {
        int fds[2];
        pid_t pid;

        if (n_partners == PARTNERS_MAX)
                errx(EXIT_FAILURE, "too many partners");
        require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0, "socketpair");
        pid = fork();
        require(pid >= 0, "fork");
        close(fds[pid != 0]);
        if (pid == 0) {
                prctl(PR_SET_PDEATHSIG, SIGTERM); /* one that polls would not notice */
                leave_partners();
                close(STDOUT_FILENO);
                function(fds[1]);
                exit(EXIT_SUCCESS);
        }
        account_add(&clients, pid);
        partner_fds[n_partners++] = fds[0];
        return fds[0];
}

void message_send(int fd, const void *data, size_t size) {
        require(send(fd, data, size, MSG_NOSIGNAL) == (ssize_t)size, "send");
}

void message_receive(int fd, void *data, size_t size) {
        ssize_t n = recv(fd, data, size, MSG_WAITALL);

        if (n == 0 && n_partners > 0)
                errx(EXIT_FAILURE, "the second process has ended");
        if (n == 0)
                exit(EXIT_SUCCESS);
        require(n == (ssize_t)size, "recv");
}

static void stop(int signal) {
        is_stopped = true;
}

static void run(const struct work *work, uint64_t deadline) {
        uint64_t start, end;

        if (work->begin)
                work->begin();
        n_samples = clients.nsec = servers.nsec = 0;
        cpu_resume();
        start = clock_nsec(CLOCK_MONOTONIC);
        do {
                work->step();
                end = clock_nsec(CLOCK_MONOTONIC);
        } while (end < deadline && !is_stopped && n_samples + SAMPLES_PER_STEP_MAX <= SAMPLES_MAX);
        cpu_pause();
        if (work->end)
                work->end();
        printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64, start, end, clients.nsec,
               servers.nsec);
}

static void obey(const struct work *work, const char *line) {
        if (strcmp(line, "prepare\n") == 0) {
                is_stopped = false;
                if (work->prepare)
                        work->prepare();
                printf("ready");
        } else if (strncmp(line, "run ", 4) == 0) {
                run(work, strtoull(line + 4, NULL, 10));
        } else if (strcmp(line, "samples\n") == 0) {
                for (size_t i = 0; i < n_samples; i++)
                        printf("%" PRIu64 " ", samples[i]);
        } else {
                errx(EXIT_FAILURE, "unknown command: %s", line);
        }
        printf("\n");
}

int stopwatch_main(int argc, char *argv[], const struct work *works) {
        char *pids = getenv("BENCH_SERVERS"), line[64];

        if (argc != 4 || !pids)
                errx(2, "this is a part of \"./run bench\"");
        while (works->name && strcmp(works->name, argv[1]) != 0)
                works++;
        if (!works->name)
                errx(2, "there is no work \"%s\"", argv[1]);
        work_size = strtoull(argv[2], NULL, 10);
        work_count = strtoull(argv[3], NULL, 10);

        account_add(&clients, getpid());
        for (pid_t pid; (pid = (pid_t)strtol(pids, &pids, 10)) > 0;)
                account_add(&servers, pid);
        signal(SIGUSR1, stop);
        if (works->set_up)
                works->set_up();

        printf("ready\n");
        while (fflush(stdout) == 0 && fgets(line, sizeof(line), stdin))
                obey(works, line);

        leave_partners();
        while (wait(NULL) > 0)
                continue;
        return EXIT_SUCCESS;
}
