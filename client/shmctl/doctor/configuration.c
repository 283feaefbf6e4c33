/* SPDX-License-Identifier: MIT */

/* Runs shmd --check-config. Root runs it as the daemon's user, who may be unable to read the files.
 */

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "client/shmctl/doctor/checks.h"
#include "client/shmctl/doctor/child.h"

#define LOG_PREFIX "shmd: "

/* Whether @process has the same root folder. If that is hidden, its pid namespace decides. */
static bool sees_these_files(const struct process *process) {
        struct stat own, other;

        if (stat("/", &own) < 0 ||
            stat(format_word("/proc/%d/root", process->pid).text, &other) < 0)
                return !process->is_nested;
        return own.st_dev == other.st_dev && own.st_ino == other.st_ino;
}

static bool is_descriptor(const char *path) {
        return fnmatch("/dev/fd/*", path, 0) == 0 || fnmatch("/proc/self/*", path, 0) == 0 ||
               strcmp(path, "/dev/stdin") == 0;
}

/* Leaves @ret empty for the default file. False if the daemon's file cannot be known. */
static bool find_file(const struct examination *exam, char ret[PATH_MAX]) {
        char given[PATH_MAX], folder[PATH_MAX];
        pid_t pid = exam->front.pid;

        text_copy(ret, PATH_MAX, exam->ctl->config ?: "");
        if (exam->ctl->config)
                return true;
        if (!pid)
                return !exam->connection || exam->uses_units;
        if (!sees_these_files(&exam->front))
                return false;
        if (!process_has_option(pid, "--config", given))
                return true;
        if (given[0] == '/')
                return !is_descriptor(given) && text_copy(ret, PATH_MAX, given);
        return process_read_link(pid, "cwd", folder) &&
               snprintf(ret, PATH_MAX, "%s/%s", folder, given) < PATH_MAX;
}

static void report_files(struct examination *exam, char *files) {
        size_t n = *files != '\0';

        for (char *p = files; (p = strchr(p, '\n')); n++)
                *p = ' ';
        if (n == 0)
                report_ok(exam, "there is none, so the defaults apply");
        else
                report_ok(exam, "no mistakes in %zu file%s: %s", n, plural(n), files);
}

static void report_refusal(struct examination *exam, char *complaint,
                           const struct credentials *daemon) {
        uid_t reader = daemon && geteuid() == 0 ? daemon->uid : geteuid();
        size_t length = strlen(complaint);

        if (length > 0 && complaint[length - 1] == '.')
                complaint[length - 1] = '\0';
        if (strncmp(complaint, LOG_PREFIX, strlen(LOG_PREFIX)) == 0)
                complaint += strlen(LOG_PREFIX);

        if (!strstr(complaint, ": Permission denied"))
                report_failure(exam, SENTENCE("%s", complaint),
                               "correct it, with the help of shmd.conf(5). Until then shmd neither "
                               "starts nor reloads");
        else if (daemon && daemon->uid != reader)
                report_unchecked(exam, "%s; root can check it", complaint);
        else
                report_failure(
                        exam,
                        SENTENCE("as the user %s, shmd %s", format_user(reader).text, complaint),
                        "let that user read it, and enter its folders");
}

void check_configuration(struct examination *exam) {
        struct credentials storage;
        const struct credentials *daemon = exam_credentials(exam, &exam->front, &storage);
        struct child_output output;
        char path[PATH_MAX];
        struct error error;
        int r;

        if (!find_file(exam, path)) {
                report_unchecked(exam,
                                 "which file the daemon reads cannot be seen from here; --config "
                                 "names one");
                return;
        }

        r = child_run((const char *[]){ "shmd", "--check-config", "--verbose",
                                        *path ? "--config" : NULL, path, NULL },
                      daemon, &output, &error);
        if (r == EXIT_SUCCESS)
                report_files(exam, output.text);
        else if (r == EXIT_FAILURE)
                report_refusal(exam, output.text, daemon);
        else
                report_unchecked(exam, "shmd --check-config %s%s",
                                 r < 0 ? "" : "says: ", r < 0 ? error.text : output.text);
}
