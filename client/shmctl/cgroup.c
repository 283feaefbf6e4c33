/* SPDX-License-Identifier: MIT */

/* Finds the systemd unit in the path of a cgroup. */

#include <fnmatch.h>
#include <string.h>

#include "base/cgroup.h"
#include "client/shmctl/cgroup.h"

static bool matches(const char *name, const char *pattern) {
        return fnmatch(pattern, name, 0) == 0;
}

/* Whatever lies below a unit was named by that unit, which could call it anything. */
const char *cgroup_find_unit(char *text) {
        bool is_version_1;
        char *path = cgroup_find_path(text, "name=systemd", &is_version_1);
        const char *unit = "", *name;

        while ((name = strsep(&path, "/"))) {
                if (!matches(name, "*.service") && !matches(name, "*.scope"))
                        continue;
                /* systemd puts a "_" before names that the kernel might use. */
                unit = name + (*name == '_');
                if (!matches(unit, "user@*.service"))
                        break;
        }
        return unit;
}
