/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "daemon/keeper/protocol.h"
#include "tests/survival/rig.h"

#define N_SLICES 32
#define SLICE 64

struct daemon *daemon_for_device(int i, const char *config) {
        const char *model = getenv("SHMD_TEST_MODEL") ?: "910b";
        struct daemon *d =
                DAEMON_NEW(.split = true, .model = i ? model : NULL, .log_level = "warning");

        configure(d, config);
        return d;
}

static const char *device_of(const struct daemon *d) {
        if (!d->options.model)
                return "host";
        return strcmp(d->options.model, SIM_CUDA) == 0 ? "cuda:0" : "ascend:0";
}

/* In one step, since a front end may be starting. */
void configure(const struct daemon *d, const char *config) {
        const char *draft = format("%s.new", d->config_path);

        write_file(draft, format("[Daemon]\nDefaultDevice=%s\n%s", device_of(d), config));
        ASSERT_SYS(rename(draft, d->config_path));
}

static bool all_threads_sleep(pid_t pid) {
        CLEANUP(globfree) glob_t threads = {};
        bool asleep = glob(format("/proc/%d/task/*", pid), GLOB_NOSORT, NULL, &threads) == 0;

        for (size_t i = 0; asleep && i < threads.gl_pathc; i++)
                asleep = process_state((pid_t)strtol(basename(threads.gl_pathv[i]), NULL, 10)) ==
                         'S';
        return asleep;
}

/* The worker is the second thread, and sleeps once it has handed the configuration back. */
void wait_for_loading(pid_t front) {
        CLEANUP(globfree) glob_t threads = {};

        glob(format("/proc/%d/task/*", front), GLOB_NOSORT, NULL, &threads);
        if (threads.gl_pathc > 1) {
                pid_t thread = (pid_t)strtol(basename(threads.gl_pathv[1]), NULL, 10);

                WAIT_UNTIL(process_state(thread) != 'R' && process_state(thread) != 'D');
        }
}

/* A second answer cannot come before an earlier event has been handled. */
void hang_up(shmc *c) {
        pid_t front = (pid_t)daemon_status(c).pid;

        ASSERT_SYS(kill(front, SIGHUP));
        daemon_status(c);
        daemon_status(c);
        wait_for_loading(front);
        daemon_status(c);
        daemon_status(c);
}

void spawn_front(struct daemon *d) {
        d->pid = spawn(&(struct command){ .argv = STRINGS(d->program, "--log-level=warning",
                                                          format("--socket=%s", d->socket),
                                                          format("--config=%s", d->config_path),
                                                          format("--attach=%s", d->keeper_socket)),
                                          .environment = d->options.environment,
                                          .log = d->log_path });
}

/* A pid for the front end keeps the harness from starting one. */
int try_start_keeper(struct daemon *d) {
        pid_t front = d->pid;
        int status;

        d->pid = getpid();
        status = daemon_try_start(d);
        d->pid = front;
        return status;
}

bool has_spoken(const struct child *child) {
        return poll(&(struct pollfd){ .fd = child->fd, .events = POLLIN }, 1, 0) == 1;
}

/* Twice, because work may pass from one that has yet to be looked at to one that has been. */
bool daemon_is_idle(const struct daemon *d) {
        for (int i = 0; i < 2; i++)
                if (!all_threads_sleep(d->pid) || !all_threads_sleep(d->keeper_pid))
                        return false;
        return process_state(d->pid) == 'S';
}

size_t find_kept(const struct daemon *d, const char *part, const char **ret_path) {
        CLEANUP(globfree) glob_t fds = {};
        size_t n = 0;

        ASSERT_EQ(glob(format("/proc/%d/fd/*", d->keeper_pid), 0, NULL, &fds), 0);
        for (size_t i = 0; i < fds.gl_pathc; i++) {
                char target[PATH_MAX] = "";

                if (readlink(fds.gl_pathv[i], target, sizeof(target) - 1) < 0 ||
                    !strstr(target, part))
                        continue;
                if (ret_path)
                        *ret_path = format("%s", fds.gl_pathv[i]);
                n++;
        }
        return n;
}

/* The keeper watches each driver's process through a pidfd. */
static size_t count_children(pid_t pid) {
        return count_occurrences(read_file(format("/proc/%d/task/%d/children", pid, pid)), " ");
}

void assert_nothing_is_left(const struct daemon *d, shmc *c, size_t n_clients) {
        WAIT_UNTIL(daemon_status(c).n_clients == n_clients);
        WAIT_UNTIL(device_info(c, device_of(d)).reserved == 0);
        ASSERT_EQ(daemon_status(c).n_buffers, 0);
        WAIT_UNTIL(find_kept(d, "pidfd", NULL) <= n_clients + count_children(d->keeper_pid));
        WAIT_UNTIL(find_kept(d, "memfd:shmd-locks", NULL) == 1); /* of the clients' user */
        WAIT_UNTIL(find_kept(d, "memfd:", NULL) == 2);           /* that, and the saved state */
        if (!d->options.model)
                return;
        /* Not sim_assert_clean(): clients keep the addresses of guarded buffers reserved. */
        WAIT_UNTIL(sim_used() == 0);
        WAIT_UNTIL(SIMCTL("leaks", format("%u", device_info(c, device_of(d)).driver_pid)).status ==
                   0);
        sim_assert_no_violations();
}

struct packet *request_for_keeper(struct raw *raw, uint16_t type) {
        struct packet *packet = packet_new(type, 1);

        ASSERT(packet, "out of memory");
        wire_put(&packet->wire, msg_number, ++raw->sequence);
        return packet;
}

int call_keeper(struct raw *raw, struct packet *request) {
        struct msg_number serial;

        ASSERT(raw_send(raw, request), "the keeper has hung up");
        do
                ASSERT(raw_receive(raw), "the keeper has hung up");
        while (KEEPER_IS_EVENT(raw->reply.header.type));
        wire_record(&raw->reply.payload, msg_number, &serial);
        ASSERT_EQ(serial.value, raw->sequence);
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_result, &raw->result), 0);
        return raw->result.code;
}

int churn(shmc *c, const char *heap) {
        static const uint64_t sizes[SHMC_BATCH_MAX];
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        int r = shmc_alloc_many(c, SHMC_BATCH_MAX, sizes,
                                SHMC_OPTIONS(alloc, .heap = heap, .flags = SHMC_NO_MAP), buffers);

        if (r >= 0)
                shmc_release_many(SHMC_BATCH_MAX, buffers);
        return r;
}

struct ballast {
        shmc *c;
        shmc_buffer *slices[N_SLICES][SLICE];
        size_t oldest;
};

int ballast_turn(struct ballast *ballast) {
        static const uint64_t sizes[SLICE];
        shmc_buffer **slice = ballast->slices[ballast->oldest], *fresh[SLICE];
        char label[PROTO_LABEL_MAX + 1] = "";
        int r;

        memset(label, 'b', PROTO_LABEL_MAX);
        r = shmc_alloc_many(
                ballast->c, SLICE, sizes,
                SHMC_OPTIONS(alloc, .heap = "ballast", .label = label, .flags = SHMC_NO_MAP),
                fresh);
        if (r < 0)
                return r;
        shmc_release_many(SLICE, slice);
        memcpy(slice, fresh, sizeof(fresh));
        ballast->oldest = (ballast->oldest + 1) % N_SLICES;
        return 0;
}

struct ballast *ballast_new(shmc *c) {
        struct ballast *ballast = test_alloc(sizeof(*ballast));

        ballast->c = c;
        CREATE_HEAP(c, "ballast");
        for (size_t i = 0; i < N_SLICES; i++)
                ASSERT_OK(ballast_turn(ballast));
        return ballast;
}

void ballast_free(struct ballast *ballast) {
        ASSERT_EQ(heap_info(ballast->c, "ballast").n_buffers, N_SLICES * SLICE);
        for (size_t i = 0; i < N_SLICES; i++)
                shmc_release_many(SLICE, ballast->slices[i]);
        ASSERT_OK(shmc_heap_remove(ballast->c, "ballast"));
}

bool is_thorough(void) {
        return setting("SHMD_TEST_THOROUGH", 0) != 0;
}

uint64_t setting(const char *name, uint64_t usual) {
        const char *text = getenv(name);

        ASSERT(!text || parse_u64(text, &usual) == 0, "%s is not a number", name);
        return usual;
}

void note(const char *template, ...) {
        CLEANUP_CLOSE int fd = ASSERT_SYS(open(format("%s/progress.log", test_folder()),
                                               O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
        va_list arguments;

        va_start(arguments, template);
        vdprintf(fd, template, arguments);
        dprintf(fd, "\n");
        va_end(arguments);
}
