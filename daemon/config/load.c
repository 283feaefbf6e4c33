/* SPDX-License-Identifier: MIT */

/* Which files make up a configuration. */

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "daemon/config/config.h"

DEFINE_CLEANUP(FILE *, fclose)

static int read_file(struct config *config, const char *path, int flags, struct error *error) {
        CLEANUP_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | flags);
        CLEANUP(fclosep) FILE *file = fd < 0 ? NULL : fdopen(fd, "r");

        if (!file)
                return fail_errno(error, "cannot open %s: %m", path);
        take_fd(&fd);
        return config_parse(config, file, path, error);
}

/* Leaves out the backups of editors and package managers. */
static int is_drop_in(const struct dirent *entry) {
        return fnmatch("*.conf", entry->d_name, FNM_PERIOD) == 0;
}

static int compare_names(const struct dirent **a, const struct dirent **b) {
        return strcmp((*a)->d_name, (*b)->d_name);
}

static int read_drop_in(struct config *config, const char *name, struct error *error) {
        CLEANUP_FREE char *path = NULL;

        if (asprintf(&path, "%s.d/%s", config->path, name) < 0) {
                path = NULL;
                return fail_oom(error);
        }
        /* A stray FIFO must not hold up a reload. */
        return read_file(config, path, O_NONBLOCK, error);
}

static int read_drop_ins(struct config *config, struct error *error) {
        CLEANUP_FREE struct dirent **entries = NULL;
        char folder[PATH_MAX + sizeof(".d")];
        int n, r = 0;

        snprintf(folder, sizeof(folder), "%s.d", config->path);
        n = scandir(folder, &entries, is_drop_in, compare_names);
        if (n < 0)
                return errno == ENOENT ? 0 : fail_errno(error, "cannot open %s: %m", folder);
        for (int i = 0; i < n; i++) {
                if (r >= 0)
                        r = read_drop_in(config, entries[i]->d_name, error);
                free(entries[i]);
        }
        return r;
}

int config_load(const char *path, struct config **ret, struct error *error) {
        CLEANUP(config_freep) struct config *config = config_new(path ?: DEFAULT_CONFIG);
        int r;

        if (!config)
                return fail_oom(error);
        r = read_file(config, config->path, 0, error);
        if (r >= 0 || r == -ENOENT)
                r = read_drop_ins(config, error);
        if (r >= 0 && path && config->n_files == 0)
                r = fail(error, -ENOENT, "cannot open %s: %m", path);
        if (r >= 0)
                r = config_complete(config, error);
        if (r < 0)
                return r;
        names_add_local(&config->names);
        *ret = TAKE(config);
        return 0;
}
