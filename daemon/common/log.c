/* SPDX-License-Identifier: MIT */

/* Formats log entries, and writes them to the journal or to stderr without waiting. */

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/socket.h"
#include "base/text.h"
#include "daemon/common/log.h"
#include "proto/token.h"

#define JOURNAL_SOCKET "/run/systemd/journal/socket"
#define MESSAGE_MAX 2048

static const char *own_identifier = "shmd";
static int max_level = LOG_INFO;
static int journal_fd = -1;
static uint64_t n_dropped;

/* No more than a pipe takes in one piece. */
struct entry {
        char text[PIPE_BUF];
        size_t length;
};

static bool stderr_is_journal(void) {
        const char *stream = getenv("JOURNAL_STREAM");
        struct stat status;
        char own[48];

        if (!stream || fstat(STDERR_FILENO, &status) < 0)
                return false;
        snprintf(own, sizeof(own), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
        return strcmp(stream, own) == 0;
}

void log_open(const char *identifier) {
        own_identifier = identifier;
        journal_fd = stderr_is_journal()
                             ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)
                             : -1;
}

int log_set_level(const char *name, struct error *error) {
        static const char *const names[] = { "emerg",   "alert",  "crit", "err",
                                             "warning", "notice", "info", "debug" };

        if (strcmp(name, "error") == 0)
                name = "err";
        for (int level = 0; level < (int)ARRAY_SIZE(names); level++)
                if (strcmp(name, names[level]) == 0 || (name[0] == '0' + level && !name[1])) {
                        max_level = level;
                        return 0;
                }
        return fail(error, -EINVAL,
                    "\"%.64s\" is not a log level: use err, warning, notice, info or debug", name);
}

/* Every line is made printable, so no value can forge another. */
PRINTF(2, 3) static void add_line(struct entry *entry, const char *format, ...) {
        char *line = entry->text + entry->length;
        va_list arguments;

        if (sizeof(entry->text) - entry->length < 2)
                return;
        va_start(arguments, format);
        vsnprintf(line, sizeof(entry->text) - entry->length, format, arguments);
        va_end(arguments);
        text_sanitize(line);
        token_redact(line); /* one may have been passed as a name or a label */
        entry->length += strlen(line);
        entry->text[entry->length++] = '\n';
}

/* The native protocol, spoken directly because sd_journal_send() waits for a stalled journald. */
static int write_journal(int level, const struct log_subject *subject, const char *message) {
        static const struct sockaddr_un address = { AF_UNIX, JOURNAL_SOCKET };
        struct entry entry = {};

        add_line(&entry, "PRIORITY=%d", level);
        add_line(&entry, "SYSLOG_IDENTIFIER=%s", own_identifier);
        add_line(&entry, "MESSAGE_ID=%s", subject->message_id);
        if (subject->heap)
                add_line(&entry, "SHMD_HEAP=%s", subject->heap);
        if (subject->device)
                add_line(&entry, "SHMD_DEVICE=%s", subject->device);
        if (subject->tenant)
                add_line(&entry, "SHMD_TENANT=%s", subject->tenant);
        if (subject->buffer)
                add_line(&entry, "SHMD_BUFFER=%" PRIu64, subject->buffer);
        if (subject->has_client) {
                add_line(&entry, "SHMD_CLIENT_PID=%" PRIu32, subject->client_pid);
                add_line(&entry, "SHMD_CLIENT_UID=%" PRIu32, subject->client_uid);
        }
        add_line(&entry, "MESSAGE=%s", message);

        if (sendto(journal_fd, entry.text, entry.length, MSG_NOSIGNAL,
                   (const struct sockaddr *)&address, sizeof(address)) < 0)
                return negative_errno();
        return 0;
}

/* Others share stderr's flags, so it is polled rather than made non-blocking. */
static int write_stderr(const char *message) {
        struct pollfd out = { .fd = STDERR_FILENO, .events = POLLOUT };
        struct entry entry = {};

        add_line(&entry, "%s: %s", own_identifier, message);
        if (poll(&out, 1, 0) != 1 || write(STDERR_FILENO, entry.text, entry.length) < 0)
                return -EAGAIN;
        return 0;
}

static int write_entry(int level, const struct log_subject *subject, const char *message) {
        int r = journal_fd >= 0 ? write_journal(level, subject, message) : -ENOTCONN;

        return r < 0 && r != -EAGAIN ? write_stderr(message) : r;
}

void log_entry(int level, const struct log_subject *subject, const char *format, ...) {
        char message[MESSAGE_MAX], notice[96];
        va_list arguments;

        if (level > max_level)
                return;
        va_start(arguments, format);
        vsnprintf(message, sizeof(message), format, arguments);
        va_end(arguments);

        if (n_dropped > 0) {
                snprintf(notice, sizeof(notice),
                         "Dropped %" PRIu64 " message%s while the log was not being read.",
                         n_dropped, plural(n_dropped));
                if (write_entry(LOG_WARNING,
                                &(struct log_subject){ .message_id = MESSAGE_SUPPRESSED },
                                notice) >= 0)
                        n_dropped = 0;
        }
        if (write_entry(level, subject, message) < 0)
                n_dropped++;
}
