/* SPDX-License-Identifier: MIT */

/* Resource limits: the daemon's, and this process's, which stands for a client. */

#include <inttypes.h>

#include "base/cgroup.h"
#include "client/shmctl/doctor/checks.h"

#define FDS_NEEDED 1024
#define FDS_WANTED 16384 /* with fewer, shmd lowers the default of Connections= */

struct subject {
        const char *name;
        pid_t pid;
        const char *unit; /* NULL unless systemd sets its limits */
        bool is_daemon, maps_memory;
};

/* @option is ulimit's, and @value NULL for no limit. */
static void report_limit(struct examination *exam, enum verdict verdict,
                         const struct subject *subject, const char *resource, char option,
                         const char *value, const char *finding) {
        report(exam, verdict, finding,
               subject->unit
                       ? SENTENCE("set Limit%s=%s with 'systemctl edit %s'", resource,
                                  value ?: "infinity", subject->unit)
                       : SENTENCE("start it after 'ulimit -%c %s', or raise the container's limit",
                                  option, value ?: "unlimited"));
}

static void check_fds(struct examination *exam, const struct subject *subject, uint64_t limit) {
        uint64_t n_open = process_count_fds(subject->pid);

        if (n_open >= limit - limit / 10)
                report_limit(exam, VERDICT_FAILED, subject, "NOFILE", 'n', "524288",
                             SENTENCE("%s has %" PRIu64
                                      " descriptors open, and RLIMIT_NOFILE is %" PRIu64,
                                      subject->name, n_open, limit));
        else if (limit < FDS_WANTED)
                report_limit(exam, limit < FDS_NEEDED ? VERDICT_FAILED : VERDICT_WARNING, subject,
                             "NOFILE", 'n', "524288",
                             SENTENCE("RLIMIT_NOFILE of %s is only %" PRIu64
                                      ", and each client and host segment takes descriptors",
                                      subject->name, limit));
}

static void check_file_size(struct examination *exam, const struct subject *subject,
                            uint64_t limit) {
        if (limit < (exam->host_capacity ?: UINT64_MAX))
                report_limit(exam, VERDICT_FAILED, subject, "FSIZE", 'f', NULL,
                             SENTENCE("RLIMIT_FSIZE of %s is %s, and host segments and the saved "
                                      "state count as files",
                                      subject->name, SIZE_TEXT(limit)));
}

static void check_addresses(struct examination *exam, const struct subject *subject,
                            uint64_t limit) {
        const char *start = SENTENCE("RLIMIT_AS of %s is %s", subject->name, SIZE_TEXT(limit));

        for (size_t kind = 0; kind < HAL_N_KINDS; kind++) {
                const struct hal_needs *needs = exam_needs(exam, kind);

                if (needs && limit < needs->address_space) {
                        report_limit(exam, VERDICT_FAILED, subject, "AS", 'v', NULL,
                                     SENTENCE("%s, and the %s driver maps %s", start,
                                              hal_kind_name(kind),
                                              SIZE_TEXT(needs->address_space)));
                        return;
                }
        }
        if (limit != UINT64_MAX)
                report_limit(exam, VERDICT_WARNING, subject, "AS", 'v', NULL,
                             SENTENCE("%s, and all that it maps counts against that", start));
}

static void check_memory(struct examination *exam, const struct subject *subject) {
        struct cgroup_memory memory =
                cgroup_read_memory(format_word("/proc/%d/cgroup", subject->pid).text, CGROUP_ROOT);
        const char *remedy =
                subject->unit ? SENTENCE("raise MemoryMax= of %s, or of its slice", subject->unit)
                              : "raise the limit of its container or unit";

        if (memory.limit == UINT64_MAX)
                return;
        if (!subject->is_daemon)
                report_ok(exam, "%s has a memory limit of %s, and room for %s in an own host heap",
                          subject->name, SIZE_TEXT(memory.limit),
                          SIZE_TEXT(cgroup_safe_room(memory)));
        else if (memory.room < memory.tightest / 10)
                report(exam, VERDICT_WARNING,
                       SENTENCE("the cgroup of %s has only %s left of its memory limit of %s",
                                subject->name, SIZE_TEXT(memory.room), SIZE_TEXT(memory.tightest)),
                       remedy);
        else if (subject->maps_memory && exam->host_capacity > memory.limit - memory.limit / 4)
                report_warning(exam,
                               SENTENCE("%s has a memory limit of %s, and Capacity= of host is %s, "
                                        "which named heaps cannot reach",
                                        subject->name, SIZE_TEXT(memory.limit),
                                        SIZE_TEXT(exam->host_capacity)),
                               "lower Capacity=, or %s", remedy);
}

static void check_subject(struct examination *exam, const struct subject *subject) {
        unsigned n_before = exam->counts[VERDICT_WARNING] + exam->counts[VERDICT_FAILED];
        uint64_t fds, fds_hard, file_size, addresses, hard;

        if (!subject->pid || !process_read_limit(subject->pid, "Max open files", &fds, &fds_hard) ||
            !process_read_limit(subject->pid, "Max file size", &file_size, &hard) ||
            !process_read_limit(subject->pid, "Max address space", &addresses, &hard)) {
                report_unchecked(exam, "%s is not seen in /proc", subject->name);
                return;
        }

        if (subject->is_daemon) {
                /* shmd raises its soft limit as it starts. */
                check_fds(exam, subject, subject->pid == exam->self.pid ? fds_hard : fds);
                check_file_size(exam, subject, file_size);
        }
        if (subject->maps_memory)
                check_addresses(exam, subject, addresses);
        check_memory(exam, subject);
        if (exam->counts[VERDICT_WARNING] + exam->counts[VERDICT_FAILED] == n_before)
                report_ok(exam, "those of %s suffice", subject->name);
}

void check_limits(struct examination *exam) {
        bool would_inherit = !exam->is_served && !exam->uses_units;
        const struct subject subjects[] = {
                { would_inherit ? "a daemon or client started here" : "this process",
                  exam->self.pid, NULL, would_inherit, true },
                { "the front end", exam->front.pid, exam->uses_units ? "shmd" : NULL, true, false },
                { "the keeper", exam->keeper.pid, exam->uses_units ? "shmd-keeper" : NULL, true,
                  true },
        };

        for (size_t i = 0; i < (would_inherit ? 1 : ARRAY_SIZE(subjects)); i++)
                check_subject(exam, &subjects[i]);
}
