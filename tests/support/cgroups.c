/* SPDX-License-Identifier: MIT */
#include <glob.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "tests/support/asserts.h"
#include "tests/support/cgroups.h"

#define PREFIX "shmd-test-"

#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || \
        __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

static const char *home;

static uint64_t read_number(const char *cgroup, const char *name) {
        return strtoull(read_file(format("%s/%s", cgroup, name)), NULL, 10);
}

static void remove_cgroup(void *cgroup) {
        const char *control = read_file(format("%s/memory.oom_control", (char *)cgroup));

        cgroup_enter(NULL);
        WAIT_UNTIL(rmdir(cgroup) == 0);
        ASSERT_CONTAINS(control, "oom_kill 0\n");
}

/* A test that fails cannot remove its own. */
static void remove_leftovers(const char *pattern) {
        glob_t found;

        if (glob(format("%s/%s", home, pattern), 0, NULL, &found) != 0)
                return;
        for (size_t i = 0; i < found.gl_pathc; i++) {
                const char *path = found.gl_pathv[i];

                if (!process_state((pid_t)strtol(basename(path) + strlen(PREFIX), NULL, 10)))
                        rmdir(path);
        }
        globfree(&found);
}

static void find_home(void) {
        const char *line = strstr(read_file("/proc/self/cgroup"), ":memory:");

        if (IS_SANITIZED)
                test_skip("a sanitizer's own memory would count against the limit");
        if (!line)
                test_skip("this needs the memory controller in version 1 of cgroups");
        line += strlen(":memory:");
        home = format(CGROUP_ROOT "/memory%.*s", (int)strcspn(line, "\n"), line);
        remove_leftovers(PREFIX "*/" PREFIX "*");
        remove_leftovers(PREFIX "*");
}

const char *cgroup_new(const char *parent, uint64_t limit) {
        static unsigned n_cgroups;
        char *cgroup;

        if (!home)
                find_home();
        cgroup = format("%s/" PREFIX "%d-%u", parent ?: home, getpid(), ++n_cgroups);
        if (mkdir(cgroup, 0755) < 0)
                test_skip(format("no memory cgroup can be made: %s", strerror(errno)));
        test_defer(remove_cgroup, cgroup);
        if (limit > 0)
                cgroup_set_limit(cgroup, limit);
        return cgroup;
}

void cgroup_set_limit(const char *cgroup, uint64_t limit) {
        write_file(format("%s/memory.limit_in_bytes", cgroup), format("%" PRIu64, limit));
        /* Swap would hide that a limit was passed. */
        write_file(format("%s/memory.swappiness", cgroup), "0");
}

void cgroup_enter(const char *cgroup) {
        write_file(format("%s/cgroup.procs", cgroup ?: home), "0");
}

uint64_t cgroup_usage(const char *cgroup) {
        return read_number(cgroup, "memory.usage_in_bytes");
}

uint64_t cgroup_peak(const char *cgroup) {
        return read_number(cgroup, "memory.max_usage_in_bytes");
}
