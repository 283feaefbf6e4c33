/* SPDX-License-Identifier: MIT */

/* Parses a process's status, command line and limits, and finds shmd's processes. */

#include <dirent.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>

#include "client/shmctl/doctor/process.h"
#include "client/shmctl/format.h"

#define FILE_MAX (16 * KIB)

DEFINE_CLEANUP(DIR *, closedir)

bool credentials_of_account(const char *name, struct credentials *ret) {
        const struct passwd *account = getpwnam(name);
        int n = GROUPS_MAX;

        if (!account)
                return false;
        ret->uid = account->pw_uid;
        ret->gid = account->pw_gid;
        getgrouplist(name, ret->gid, ret->groups, &n);
        ret->n_groups = min_u64((uint64_t)n, GROUPS_MAX);
        return true;
}

static struct word path_of(pid_t pid, const char *name) {
        return format_word("/proc/%d/%s", pid, name);
}

bool process_read_link(pid_t pid, const char *name, char ret[PATH_MAX]) {
        ssize_t length = readlink(path_of(pid, name).text, ret, PATH_MAX - 1);

        ret[length < 0 ? 0 : length] = '\0';
        return length > 0;
}

static const char *find_row(const char *text, const char *heading) {
        const char *row = text_find_line(text, heading);

        return row + strspn(row, " \t");
}

/* Moves *@row past a number or "unlimited". False at the end of the line. */
static bool next_number(const char **row, uint64_t *ret) {
        size_t length = strcspn(*row, " \t\n");

        if (length == 0)
                return false;
        *ret = **row == 'u' ? UINT64_MAX : strtoull(*row, NULL, 10);
        *row += length + strspn(*row + length, " \t");
        return true;
}

/* Counting from 0. Returns 0 if there are fewer. */
static uint64_t number_in_row(const char *text, const char *heading, size_t position) {
        const char *row = find_row(text, heading);
        uint64_t number = 0;

        for (size_t i = 0; i <= position; i++)
                if (!next_number(&row, &number))
                        return 0;
        return number;
}

static bool process_read(pid_t pid, struct process *ret) {
        char status[FILE_MAX], state;
        const char *groups;
        uint64_t group;

        if (process_read_file(pid, "status", status, sizeof(status)) <= 0)
                return false;
        state = *find_row(status, "State:");
        *ret = (struct process){ .pid = pid,
                                 .parent = (pid_t)number_in_row(status, "PPid:", 0),
                                 .is_stopped = state == 'T',
                                 .is_nested = number_in_row(status, "NSpid:", 1) != 0,
                                 .credentials.uid = (uid_t)number_in_row(status, "Uid:", 1),
                                 .credentials.gid = (gid_t)number_in_row(status, "Gid:", 1) };
        process_read_file(pid, "comm", ret->name, sizeof(ret->name));

        groups = find_row(status, "Groups:");
        while (ret->credentials.n_groups < GROUPS_MAX && next_number(&groups, &group))
                ret->credentials.groups[ret->credentials.n_groups++] = (gid_t)group;
        return state != 'Z';
}

void process_read_self(struct process *ret) {
        if (!process_is_self(getpid()) || !process_read(getpid(), ret))
                *ret = (struct process){};
}

bool process_read_shmd(pid_t pid, struct process *ret) {
        struct process process;

        if (!process_read(pid, &process) ||
            (strcmp(process.name, "shmd") != 0 && strcmp(process.name, "shmd-keeper") != 0))
                return false;
        *ret = process;
        return true;
}

bool process_find_shmd(bool (*matches)(const struct process *, const void *), const void *userdata,
                       struct process *ret) {
        CLEANUP(closedirp) DIR *directory = opendir("/proc");
        struct process process;
        uint64_t pid;

        for (struct dirent *entry; directory && (entry = readdir(directory));)
                if (parse_u64(entry->d_name, &pid) >= 0 &&
                    process_read_shmd((pid_t)pid, &process) && matches(&process, userdata)) {
                        *ret = process;
                        return true;
                }
        return false;
}

bool process_has_option(pid_t pid, const char *name, char ret[PATH_MAX]) {
        char words[FILE_MAX];
        ssize_t size = process_read_file(pid, "cmdline", words, sizeof(words));
        bool found = false;

        /* As for getopt_long(): a name may be cut short, and the last value counts. */
        for (const char *word = words; word - words < size; word += strlen(word) + 1) {
                size_t length = strcspn(word, "=");

                if (length <= strlen("--") || strncmp(word, name, length) != 0)
                        continue;
                found = true;
                if (ret)
                        text_copy(ret, PATH_MAX,
                                  word + length - words < size ? word + length + 1 : "");
        }
        return found;
}

bool process_read_limit(pid_t pid, const char *row, uint64_t *ret_soft, uint64_t *ret_hard) {
        char limits[FILE_MAX];

        process_read_file(pid, "limits", limits, sizeof(limits));
        row = find_row(limits, row);
        return next_number(&row, ret_soft) && next_number(&row, ret_hard);
}

uint64_t process_count_fds(pid_t pid) {
        CLEANUP(closedirp) DIR *directory = opendir(path_of(pid, "fd").text);
        uint64_t n = 0;

        for (struct dirent *entry; directory && (entry = readdir(directory));)
                n += entry->d_name[0] != '.';
        return n;
}
