/* SPDX-License-Identifier: MIT */

/* Finds the systemd unit in the path of a cgroup. */

#include <fnmatch.h>
#include <stdbool.h>
#include <string.h>

#include "client/shmctl/cgroup.h"

static bool matches(const char *name, const char *pattern) {
        return fnmatch(pattern, name, 0) == 0;
}

/* Whatever lies below a unit was named by that unit, which could call it anything. */
static const char *find_in_path(char *path) {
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

const char *cgroup_find_unit(char *text) {
        char *path = NULL, *line;

        while ((line = strsep(&text, "\n"))) {
                const char *number = strsep(&line, ":"), *controllers = strsep(&line, ":");

                if (line && strcmp(controllers, "name=systemd") == 0)
                        return find_in_path(line);
                if (line && strcmp(number, "0") == 0)
                        path = line;
        }
        return find_in_path(path);
}
