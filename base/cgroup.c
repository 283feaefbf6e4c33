/* SPDX-License-Identifier: MIT */

/* Reads the memory controller's files, from a process's cgroup up to the root. */

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/cgroup.h"
#include "base/text.h"

#define TEXT_SIZE (4 * KIB)
#define UNLIMITED (UINT64_C(1) << 62) /* version 1 writes about twice this for no limit */
#define MARGIN (4 * MIB)
#define OVERHEAD_SHARE 128 /* page tables and a file's index each take about 1/500 */

struct version {
        const char *folder; /* of the hierarchy, in the root */
        const char *limits[2], *usage;
        const char *reclaimable[3]; /* lines of memory.stat; shared memory is in none of them */
};

static const struct version version_1 = {
        .folder = "/memory",
        .limits = { "memory.limit_in_bytes" },
        .usage = "memory.usage_in_bytes",
        .reclaimable = { "total_active_file ", "total_inactive_file " },
};

/* Above memory.high, pages that cannot be reclaimed slow a process to a standstill. */
static const struct version version_2 = {
        .folder = "",
        .limits = { "memory.max", "memory.high" },
        .usage = "memory.current",
        .reclaimable = { "active_file ", "inactive_file ", "slab_reclaimable " },
};

/* Empty if it cannot be read. */
static char *read_text(int folder, const char *name, char *text, size_t size) {
        CLEANUP_CLOSE int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
        ssize_t n = fd < 0 ? 0 : read(fd, text, size - 1);

        text[n > 0 ? n : 0] = '\0';
        return text;
}

static uint64_t number_in(const char *text, uint64_t otherwise) {
        return *text >= '0' && *text <= '9' ? strtoull(text, NULL, 10) : otherwise;
}

static uint64_t read_number(int folder, const char *name, uint64_t otherwise) {
        char text[32];

        return name ? number_in(read_text(folder, name, text, sizeof(text)), otherwise) : otherwise;
}

static void add_cgroup(const struct version *version, const char *path, bool is_top,
                       struct cgroup_memory *memory) {
        CLEANUP_CLOSE int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        uint64_t limit = UNLIMITED, used, room;
        char statistics[TEXT_SIZE];

        for (size_t i = 0; i < ARRAY_SIZE(version->limits); i++)
                limit = min_u64(limit, read_number(folder, version->limits[i], UNLIMITED));
        /* Version 1 also tells of the cgroups above a container's, which the container cannot see.
         * The machine's root has none above it, and is the only one with a release agent. */
        if (limit == UNLIMITED &&
            !(is_top && version == &version_1 && faccessat(folder, "release_agent", F_OK, 0) < 0))
                return;
        read_text(folder, "memory.stat", statistics, sizeof(statistics));
        limit = min_u64(limit, number_in(text_find_line(statistics, "hierarchical_memory_limit "),
                                         UNLIMITED));
        if (limit == UNLIMITED)
                return;

        used = read_number(folder, version->usage, 0);
        for (size_t i = 0; i < ARRAY_SIZE(version->reclaimable) && version->reclaimable[i]; i++)
                used -= min_u64(used,
                                number_in(text_find_line(statistics, version->reclaimable[i]), 0));
        room = limit - min_u64(limit, used);

        memory->limit = min_u64(memory->limit, limit);
        if (room < memory->room) {
                memory->room = room;
                memory->tightest = limit;
        }
}

char *cgroup_find_path(char *text, const char *controller, bool *ret_is_version_1) {
        char *path = strchr(text, '\0');

        *ret_is_version_1 = false;
        for (char *line; (line = strsep(&text, "\n"));) {
                const char *number = strsep(&line, ":"), *name;
                char *controllers = strsep(&line, ":");

                if (line && strcmp(number, "0") == 0)
                        path = line;
                while (line && (name = strsep(&controllers, ",")))
                        if (strcmp(name, controller) == 0) {
                                *ret_is_version_1 = true;
                                return line;
                        }
        }
        return path;
}

struct cgroup_memory cgroup_read_memory(const char *membership, const char *root) {
        struct cgroup_memory memory = { UINT64_MAX, UINT64_MAX, UINT64_MAX };
        char text[TEXT_SIZE], path[PATH_MAX];
        bool is_version_1;
        const char *cgroup = cgroup_find_path(read_text(AT_FDCWD, membership, text, sizeof(text)),
                                              "memory", &is_version_1);
        const struct version *version = is_version_1 ? &version_1 : &version_2;
        size_t top = strlen(root) + strlen(version->folder);

        /* One outside this process's cgroup namespace is not under the root. */
        if (strncmp(cgroup, "/..", 3) == 0)
                return memory;
        /* A container may have only its own part mounted, and still be told the whole path. */
        for (;; cgroup = strchrnul(cgroup + 1, '/')) {
                snprintf(path, sizeof(path), "%s%s%s", root, version->folder, cgroup);
                if (!*cgroup || access(path, F_OK) == 0)
                        break;
        }
        for (; strlen(path) > top; *strrchr(path, '/') = '\0')
                add_cgroup(version, path, false, &memory);
        add_cgroup(version, path, true, &memory);
        return memory;
}

uint64_t cgroup_safe_room(struct cgroup_memory memory) {
        return memory.room - min_u64(memory.room, MARGIN + memory.room / OVERHEAD_SHARE);
}

int cgroup_check_room(struct cgroup_memory memory, uint64_t size, struct error *error) {
        if (size <= cgroup_safe_room(memory))
                return 0;
        return fail(
                error, -ENOMEM,
                "this process would pay for %s more of host pages, and its cgroup has room for %s "
                "under a memory limit of %s: raise the limit (MemoryMax=, or the container's), "
                "or use a heap that an administrator made, whose pages shmd pays for",
                SIZE_TEXT(size), SIZE_TEXT(cgroup_safe_room(memory)), SIZE_TEXT(memory.tightest));
}
