/* SPDX-License-Identifier: MIT */

/* What /proc tells about shmd's processes. Some is hidden from other users, and with hidepid= all.
 */

#pragma once

#include <limits.h>

#include "client/shmctl/process.h"

#define GROUPS_MAX 1024

struct credentials {
        uid_t uid;
        gid_t gid;
        gid_t groups[GROUPS_MAX];
        size_t n_groups;
};

struct process {
        pid_t pid, parent;
        char name[16];
        bool is_stopped;
        bool is_nested; /* in a pid namespace below this process's */
        struct credentials credentials;
};

/* The groups are those that a new process would get. False if there is no such account. */
bool credentials_of_account(const char *name, struct credentials *ret);

/* Its pid is 0 if /proc is missing, or is that of another pid namespace. */
void process_read_self(struct process *ret);
/* Whether @pid is a live process of shmd's, in either role. If not, @ret is left alone. */
bool process_read_shmd(pid_t pid, struct process *ret);
/* Likewise for the first one that @matches. */
bool process_find_shmd(bool (*matches)(const struct process *, const void *), const void *userdata,
                       struct process *ret);

bool process_read_link(pid_t pid, const char *name, char ret[PATH_MAX]);
/* Whether the command line has the long option @name. Stores its value, unless @ret is NULL. */
bool process_has_option(pid_t pid, const char *name, char ret[PATH_MAX]);
/* A row of /proc/PID/limits, such as "Max open files". UINT64_MAX is unlimited. */
bool process_read_limit(pid_t pid, const char *row, uint64_t *ret_soft, uint64_t *ret_hard);
/* 0 if they cannot be seen. */
uint64_t process_count_fds(pid_t pid);
