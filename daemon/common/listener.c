/* SPDX-License-Identifier: MIT */

/* Opens or inherits a listening socket, and accepts connections on it. */

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <systemd/sd-daemon.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/text.h"
#include "daemon/common/listener.h"
#include "daemon/common/log.h"
#include "daemon/common/process.h"

#define PAUSE_USEC (50 * USEC_PER_MSEC)
#define WARNING_INTERVAL_USEC (60 * USEC_PER_SEC)
/* All users' connections wait in one backlog, so it is emptied quickly. */
#define ACCEPTS_PER_EVENT 8
#define LOCK_ATTEMPTS 100

/* Makes the socket's directory and locks it, so that two daemons that start at once do not both
 * take the other's file for a dead one. Anyone may hold the lock, so it is not waited for long. */
static int lock_directory(const char *path, mode_t mode) {
        char copy[sizeof(struct sockaddr_un)];
        const char *directory;
        int fd;

        text_copy(copy, sizeof(copy), path);
        directory = dirname(copy);
        mkdir(directory, mode & S_IWOTH ? 0755 : 0700);

        fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        for (int i = 0; fd >= 0 && i < LOCK_ATTEMPTS; i++) {
                if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
                        break;
                usleep(10 * USEC_PER_MSEC);
        }
        return fd;
}

static int remove_dead_socket(const char *path, const struct socket_address *address,
                              struct error *error) {
        CLEANUP_CLOSE int probe = -1;
        struct stat status;

        if (lstat(path, &status) < 0)
                return 0;
        if (!S_ISSOCK(status.st_mode))
                return fail(error, -EEXIST, "%s exists and is not a socket: move it away", path);

        probe = socket_connect(address);
        if (probe >= 0 || probe == -EAGAIN)
                return fail(error, -EADDRINUSE,
                            "another daemon is already listening on %s: stop it, or choose another "
                            "--socket",
                            path);
        if (probe != -ENOENT)
                return fail(error, probe, "cannot tell whether %s is in use: %m", path);
        if (unlink(path) < 0)
                return fail_errno(error, "cannot remove the dead socket %s: %m", path);
        return 0;
}

static int bind_socket(struct listener *listener, const struct socket_address *address, mode_t mode,
                       struct error *error) {
        const char *name = listener->address;
        CLEANUP_CLOSE int lock = -1;
        int r;

        if (name[0] != '@') {
                lock = lock_directory(name, mode);
                (void)lock; /* held until this returns */
                r = remove_dead_socket(name, address, error);
                if (r < 0)
                        return r;
        }

        umask(~mode & 0777);
        r = bind(listener->fd, (const struct sockaddr *)&address->un, address->length);
        if (r == 0 && name[0] != '@')
                lstat(name, &listener->file);
        if (r < 0 || listen(listener->fd, SOMAXCONN) < 0)
                return fail_errno(error, "cannot listen on %s: %m", name);
        return 0;
}

int listener_open(struct listener *listener, const char *text, mode_t mode, struct error *error) {
        struct socket_address address;
        mode_t old_mask;
        int r;

        r = socket_address_parse(text, &address, error);
        if (r < 0)
                return r;
        text_copy(listener->address, sizeof(listener->address), text);
        listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (listener->fd < 0)
                return fail_errno(error, "cannot make a socket: %m");

        old_mask = umask(022);
        r = bind_socket(listener, &address, mode, error);
        umask(old_mask);
        return r;
}

int listener_inherit(struct listener *listener, struct error *error) {
        struct sockaddr_un address = {};
        socklen_t length = sizeof(address);
        int fd = SD_LISTEN_FDS_START, n = sd_listen_fds(true);

        if (n == 0)
                return 0;
        if (n != 1 || sd_is_socket_unix(fd, SOCK_STREAM, 1, NULL, 0) <= 0)
                return fail(error, -EINVAL,
                            "socket activation must pass exactly one listening Unix stream socket");
        if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ||
            getsockname(fd, (struct sockaddr *)&address, &length) < 0)
                return fail_errno(error, "cannot use the passed socket: %m");

        listener->fd = fd;
        memcpy(listener->address, address.sun_path, sizeof(address.sun_path));
        if (listener->address[0] == '\0')
                listener->address[0] = '@';
        return 1;
}

void listener_adopt(struct listener *listener, const char *path) {
        text_copy(listener->address, sizeof(listener->address), path);
        lstat(path, &listener->file);
}

void listener_close(struct listener *listener) {
        struct stat status;

        listener_stop(listener);
        if (listener->file.st_ino != 0 && lstat(listener->address, &status) == 0 &&
            status.st_dev == listener->file.st_dev && status.st_ino == listener->file.st_ino)
                unlink(listener->address);
        closep(&listener->fd);
}

static void start_pause(struct listener *listener) {
        sd_event_source_set_time(listener->pause, now_usec() + PAUSE_USEC);
        sd_event_source_set_enabled(listener->pause, SD_EVENT_ONESHOT);
}

static int on_pause_over(sd_event_source *source, uint64_t usec, void *userdata) {
        struct listener *listener = userdata;

        if (sd_event_source_set_enabled(listener->source, SD_EVENT_ON) < 0)
                start_pause(listener);
        return 0;
}

static int on_connection(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        struct listener *listener = userdata;
        int cause = EAGAIN;

        for (int i = 0; i < ACCEPTS_PER_EVENT; i++) {
                int accepted = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

                /* Without a free descriptor this fails even if nobody is waiting. */
                if (accepted < 0) {
                        cause = i == 0 ? errno : EAGAIN;
                        break;
                }
                /* A peer that has hung up is not worth the time of those behind it. */
                if (poll(&(struct pollfd){ .fd = accepted }, 1, 0) > 0)
                        close(accepted);
                else
                        listener->accepted(accepted, listener->userdata);
        }
        if (cause == EAGAIN || cause == EINTR || cause == ECONNABORTED)
                return 0;

        if (now_usec() >= listener->next_warning) {
                listener->next_warning = now_usec() + WARNING_INTERVAL_USEC;
                log_message(LOG_WARNING, MESSAGE_OUT_OF_RESOURCES,
                            "New connections have to wait: %s. RLIMIT_NOFILE is %" PRIu64 ".",
                            strerror(cause), process_fd_limit());
        }
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
        start_pause(listener);
        return 0;
}

int listener_start(struct listener *listener, sd_event *event,
                   void (*accepted)(int fd, void *userdata), void *userdata) {
        int r;

        listener->accepted = accepted;
        listener->userdata = userdata;
        r = sd_event_add_time(event, &listener->pause, CLOCK_MONOTONIC, NEVER, 1, on_pause_over,
                              listener);
        if (r < 0)
                return r;
        return sd_event_add_io(event, &listener->source, listener->fd, EPOLLIN, on_connection,
                               listener);
}

void listener_stop(struct listener *listener) {
        listener->source = sd_event_source_disable_unref(listener->source);
        listener->pause = sd_event_source_disable_unref(listener->pause);
}
