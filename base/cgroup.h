/* SPDX-License-Identifier: MIT */

/* The memory limits of a process's cgroup and of those above it, in either version of cgroups. Past
 * one, the kernel kills a process rather than fail its call, so they have to be read beforehand. */

#pragma once

#include "base/error.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

/* All are UINT64_MAX if no limit can be seen. */
struct cgroup_memory {
        uint64_t limit;    /* the lowest */
        uint64_t room;     /* the least that any has left; what can be reclaimed counts as left */
        uint64_t tightest; /* the limit of that one */
};

/* The path for @controller in the @text of /proc/PID/cgroup, which is cut up. It is version 2's
 * unless version 1 has that controller, and "" if there is neither. */
char *cgroup_find_path(char *text, const char *controller, bool *ret_is_version_1);
/* @membership is a file like /proc/PID/cgroup, and @root a folder like CGROUP_ROOT. */
struct cgroup_memory cgroup_read_memory(const char *membership, const char *root);

static inline struct cgroup_memory cgroup_own_memory(void) {
        return cgroup_read_memory("/proc/self/cgroup", CGROUP_ROOT);
}

/* How many bytes of new pages are safe: it leaves some for the kernel's records of them, and for
 * the process to go on. */
uint64_t cgroup_safe_room(struct cgroup_memory memory);
/* -ENOMEM, naming the limit, unless this process can safely have @size bytes more. */
int cgroup_check_room(struct cgroup_memory memory, uint64_t size, struct error *error);
