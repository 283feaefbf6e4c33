/* SPDX-License-Identifier: MIT */

/* Whether a daemon answers, and which process it is. */

#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/socket.h"
#include "client/shmctl/doctor/checks.h"

/* The deepest part of @path that can be looked at is the one that keeps this user out. */
static void report_denied(struct examination *exam) {
        char path[PATH_MAX];
        struct stat file = {};

        text_copy(path, sizeof(path), exam->address);
        for (char *slash; stat(path, &file) < 0 && (slash = strrchr(path, '/'));)
                *slash = '\0';
        report_failure(exam,
                       SENTENCE("%s may not connect to %s: %s belongs to %s:%s and has mode %04o",
                                format_user(geteuid()).text, exam->address, path,
                                format_user(file.st_uid).text, format_group(file.st_gid).text,
                                file.st_mode & 07777),
                       "open it to all, since heaps decide who may do what: chmod %s %s",
                       S_ISDIR(file.st_mode) ? "a+x" : "a+rw", path);
}

static void report_nobody(struct examination *exam) {
        const char *address = exam->address;
        const char *start =
                exam->uses_units ? "systemctl start shmd" : SENTENCE("shmd --socket=%s", address);
        struct stat file;

        if (address[0] == '@')
                report_failure(exam, SENTENCE("nobody listens on %s", address),
                               "run '%s' in this network namespace, since an abstract name reaches "
                               "no further",
                               start);
        else if (stat(address, &file) < 0)
                report_failure(exam, SENTENCE("%s does not exist", address),
                               "run '%s', or set SHMD_SOCKET to the daemon's address. In a "
                               "container, mount the folder of the host's socket",
                               start);
        else if (!S_ISSOCK(file.st_mode))
                report_failure(exam, SENTENCE("%s is not a socket", address),
                               "move it away and run '%s', or set SHMD_SOCKET to the daemon's "
                               "address",
                               start);
        else
                report_failure(
                        exam, SENTENCE("nobody listens on %s, which a daemon left behind", address),
                        "run '%s', or remove the file if you use another daemon. In a "
                        "container, mount the socket's folder, not the socket",
                        start);
}

static void report_silence(struct examination *exam) {
        report_failure(exam,
                       SENTENCE("%s is open, but no daemon has answered in %d s", exam->address,
                                ANSWER_TIMEOUT_SEC),
                       "see the other findings, and %s",
                       exam->uses_units ? "journalctl -xe -u shmd" : "the daemon's log");
}

static int is_late(void *userdata) {
        const struct examination *exam = userdata;

        return now_usec() >= exam->deadline;
}

static int take_status(const struct msg_status *status, void *userdata) {
        struct examination *exam = userdata;

        report_ok(exam, "shmd %s answers on %s", status->version, exam->address);
        if (strcmp(status->version, PACKAGE_VERSION) != 0)
                report_warning(exam, "this shmctl is of version " PACKAGE_VERSION,
                               "after an upgrade, restart the front end: systemctl restart shmd");
        text_copy(exam->default_device, sizeof(exam->default_device), status->default_device);
        exam->status = *status;
        text_copy(exam->keeper_problem, sizeof(exam->keeper_problem), status->keeper_problem);
        exam->status.version = exam->status.default_device = NULL;
        exam->status.keeper_version = exam->status.keeper_problem = NULL;
        return 0;
}

static void greet(struct examination *exam) {
        int r;

        exam_ask(exam);
        r = shmc_connect(SHMC_OPTIONS(connect, .address = exam->address, .name = "shmctl",
                                      .should_stop = is_late, .userdata = exam),
                         &exam->connection);
        if (r >= 0)
                r = inspect_status(exam_ask(exam), take_status, exam);
        if (r >= 0)
                return;

        if (r == -EINTR)
                report_silence(exam);
        else
                report_failure(exam, SENTENCE("%s", shmc_last_error()), "%s",
                               r == -EBADMSG ? "stop that program, or give shmd another address"
                                             : "mend that, or set SHMD_SOCKET to another daemon");
        exam->connection = shmc_disconnect(exam->connection);
}

/* The kernel names whoever made the socket, which may be systemd. The daemon names itself, but by
 * the pid that it has in its own namespace. */
static void identify_front(struct examination *exam, pid_t listener) {
        pid_t told = (pid_t)exam->status.pid;

        if (!exam->self.pid || listener == 0)
                return;
        if (!process_read_shmd(listener, &exam->front) && told)
                process_read_shmd(told, &exam->front);
        exam->shares_pids = exam->front.pid && exam->front.pid == told && !exam->front.is_nested;
}

void check_socket(struct examination *exam) {
        struct socket_address address;
        CLEANUP_CLOSE int fd = -1;
        struct ucred listener = {};
        char path[PATH_MAX];
        struct error error;

        text_copy(exam->address, sizeof(exam->address),
                  exam->ctl->socket ?: socket_default_address(path));
        exam->uses_units = exam->has_systemd && strcmp(exam->address, SYSTEM_SOCKET) == 0;
        if (socket_address_parse(exam->address, &address, &error) < 0) {
                report_failure(exam, SENTENCE("%s", error.text), "correct --socket or SHMD_SOCKET");
                return;
        }

        fd = socket_connect(&address);
        exam->is_served = fd >= 0 || fd == -EAGAIN;
        if (fd == -ENOENT) {
                report_nobody(exam);
        } else if (fd == -EACCES) {
                report_denied(exam);
        } else {
                /* In a container, the host's socket may be mounted at the units' address. */
                if (socket_peer(fd, &listener) >= 0 && listener.pid == 0)
                        exam->uses_units = false;
                closep(&fd);
                greet(exam);
                identify_front(exam, listener.pid);
        }

        if (exam->front.is_stopped)
                report_failure(
                        exam,
                        SENTENCE("the front end, pid %d, was stopped by a signal", exam->front.pid),
                        "kill -CONT %d", exam->front.pid);
}
