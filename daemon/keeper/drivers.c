/* SPDX-License-Identifier: MIT */

/* Starts driver processes from the keeper's own program, and reaps them. */

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/text.h"
#include "daemon/common/log.h"
#include "daemon/common/process.h"
#include "daemon/keeper/drivers.h"

static int on_exit_of(sd_event_source *source, const siginfo_t *info, void *userdata) {
        struct driver *driver = userdata;

        process_describe_exit(info, driver->fate, sizeof(driver->fate));
        driver->has_ended = true;
        /* If it had cards, the front end logs their failure. */
        if (driver->n_users == 0 && !driver->is_ending)
                log_message(LOG_WARNING, MESSAGE_DEVICE_FAILED,
                            "The idle %s driver's process %s. It starts again when it is needed.",
                            hal_kind_name(driver->kind), driver->fate);
        return 0;
}

int driver_adopt(struct keeper *keeper, size_t kind, pid_t pid, int control, struct driver **ret) {
        CLEANUP_FREE struct driver *driver = calloc(1, sizeof(*driver));
        int r = driver ? sd_event_add_child(keeper->event, &driver->exit, pid, WEXITED, on_exit_of,
                                            driver)
                       : -ENOMEM;

        if (r < 0)
                return r;
        driver->kind = kind;
        driver->pid = pid;
        driver->is_shared = drivers_are_shared(kind);
        stream_init(&driver->control, control, false);
        list_add(&keeper->drivers, &driver->link);
        *ret = TAKE(driver);
        return 0;
}

/* The program may have been replaced on disk, so it is run from its descriptor. */
static int spawn(const struct keeper *keeper, const char *name, int control, pid_t *ret) {
        char option[sizeof("--driver=") + HAL_NAME_MAX];
        int spare = 1 + (control > keeper->program_fd ? control : keeper->program_fd);
        posix_spawn_file_actions_t actions;
        int r;

        snprintf(option, sizeof(option), "--driver=%s", name);
        posix_spawn_file_actions_init(&actions);
        r = posix_spawn_file_actions_adddup2(&actions, keeper->program_fd, spare)
                    ?: posix_spawn_file_actions_adddup2(&actions, control, DRIVER_CONTROL_FD)
                    ?: posix_spawn_file_actions_adddup2(&actions, spare, DRIVER_PROGRAM_FD)
                    ?: posix_spawn_file_actions_addclosefrom_np(&actions, DRIVER_PROGRAM_FD + 1)
                    ?: posix_spawn(ret, fd_path(DRIVER_PROGRAM_FD).text, &actions, NULL,
                                   (char *[]){ program_invocation_name, option, NULL }, environ);
        posix_spawn_file_actions_destroy(&actions);
        return -r;
}

static int start(struct keeper *keeper, size_t kind, const char *name, struct driver **ret) {
        int r, pair[2];
        pid_t pid = 0;

        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
                return negative_errno();
        r = spawn(keeper, name, pair[1], &pid);
        close(pair[1]);
        if (r < 0) {
                close(pair[0]);
                return r;
        }
        r = driver_adopt(keeper, kind, pid, pair[0], ret);
        if (r < 0) {
                close(pair[0]);
                kill(pid, SIGKILL);
                waitpid(pid, NULL, 0);
        }
        return r;
}

static struct driver *driver_find_shared(struct keeper *keeper, size_t kind) {
        LIST_FOREACH (struct driver, driver, &keeper->drivers, link)
                if (driver->kind == kind && driver->is_shared && !driver->has_ended)
                        return driver;
        return NULL;
}

int driver_get(struct keeper *keeper, const struct device_config *config, const char *name,
               uint64_t place, const char *identity, struct driver **ret, struct error *error) {
        size_t kind = config->name.kind;
        struct driver *driver = driver_find_shared(keeper, kind);
        int r;

        *ret = NULL;
        if (driver && driver->is_ending)
                return 0;
        if (!driver) {
                r = start(keeper, kind, drivers_are_shared(kind) ? hal_kind_name(kind) : name,
                          &driver);
                if (r < 0)
                        return process_fail(error, r, "cannot start a driver process");
                /* If this fails, so does the first call. */
                work_send(&driver->control,
                          &(struct work){ .type = WORK_START,
                                          .identity = identity,
                                          .place = place,
                                          .settings = config->settings },
                          -1);
        }
        driver->n_users++;
        *ret = driver;
        return 1;
}

struct driver *driver_put(struct driver *driver) {
        if (driver)
                driver->n_users--;
        return NULL;
}

void driver_kill(struct driver *driver) {
        if (!driver->has_ended && !driver->is_ending)
                kill(driver->pid, SIGKILL);
        driver->is_ending = true;
}

int driver_connect(struct driver *driver, struct stream *stream, struct error *error) {
        struct pollfd control = { .fd = driver->control.fd, .events = POLLOUT };
        int pair[2];

        if (stream->fd >= 0)
                return 0;
        if (poll(&control, 1, 0) == 0)
                return fail(error, -EAGAIN, "driver process %d is not listening", driver->pid);
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
                return process_fail(error, negative_errno(), "cannot reach a driver process");

        stream_init(stream, pair[0], true);
        /* A packet that cannot be sent would keep the far end open, and the first call waiting. */
        if (work_send(&driver->control, &(struct work){ .type = WORK_CONNECT }, pair[1]) < 0)
                shutdown(pair[0], SHUT_RDWR);
        return 0;
}

bool driver_call(struct stream *stream, const struct work *work, int fd,
                 struct work_outcome *outcome) {
        return work_send(stream, work, fd) >= 0 && work_outcome_receive(stream, outcome) >= 0;
}

void drivers_work(struct keeper *keeper) {
        LIST_FOREACH (struct driver, driver, &keeper->drivers, link) {
                if (driver->n_users == 0 && driver->is_old)
                        driver_kill(driver);
                if (driver->n_users > 0 || !driver->has_ended)
                        continue;
                sd_event_source_disable_unref(driver->exit);
                stream_deinit(&driver->control);
                list_remove(&driver->link);
                free(driver);
        }
}

void drivers_end(struct keeper *keeper) {
        LIST_FOREACH (struct driver, driver, &keeper->drivers, link)
                driver_kill(driver);
        LIST_FOREACH (struct driver, driver, &keeper->drivers, link)
                if (!driver->has_ended)
                        waitpid(driver->pid, NULL, 0);
}
