/* SPDX-License-Identifier: MIT */

/* Finds the weights in a Hugging Face model's folder. */

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/reader.h"

DEFINE_CLEANUP(DIR *, closedir)

/* The files in a folder that end alike. */
struct candidates {
        const char *suffix;
        size_t n;
        char first[NAME_MAX + 1], other[NAME_MAX + 1];
};

static int join(const char *folder, const char *name, char **ret, struct error *error) {
        char *path;

        if (asprintf(&path, "%s%s%s", folder, has_suffix(folder, "/") ? "" : "/", name) < 0)
                return fail_oom(error);
        *ret = path;
        return 0;
}

/* A broken link counts, so that it is reported. */
static bool has_file(DIR *folder, const char *name) {
        struct stat status;

        return fstatat(dirfd(folder), name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static void consider(struct candidates *candidates, const char *name) {
        /* Hidden files include the "._NAME" that macOS leaves beside each file. */
        if (name[0] != '.' && has_suffix(name, candidates->suffix))
                text_copy(candidates->n++ == 0 ? candidates->first : candidates->other,
                          NAME_MAX + 1, name);
}

/* As in "model-00001-of-00003.safetensors". */
static bool is_one_of_several(const char *name) {
        const char *of = strstr(name, "-of-");

        return of && strtoull(of + strlen("-of-"), NULL, 10) > 1;
}

static int choose(const char *path, DIR *folder, char **ret, struct error *error) {
        /* In the order in which transformers looks. */
        static const char *const usual[] = { "model.safetensors", "model.safetensors.index.json" };
        struct candidates indexes = { .suffix = ".safetensors.index.json" };
        struct candidates files = { .suffix = ".safetensors" };
        const struct candidates *best;

        for (size_t i = 0; i < ARRAY_SIZE(usual); i++)
                if (has_file(folder, usual[i]))
                        return join(path, usual[i], ret, error);

        errno = 0;
        for (const struct dirent *entry; (entry = readdir(folder));) {
                consider(&indexes, entry->d_name);
                consider(&files, entry->d_name);
        }
        if (errno != 0)
                return fail_errno(error, "cannot list %s: %m", path);

        best = indexes.n > 0 ? &indexes : &files;
        if (best->n == 0)
                return fail(error, -ENOENT,
                            "%s holds no .safetensors file and no index of such files; weights in "
                            "other formats must be converted",
                            path);
        if (best == &files && is_one_of_several(files.first))
                return fail(error, -ENOENT,
                            "%s holds the shard %s, but its .safetensors.index.json is missing",
                            path, files.first);
        if (best->n > 1)
                return fail(error, -EINVAL, "%s holds both %s and %s: name the file to load", path,
                            best->first, best->other);
        return join(path, best->first, ret, error);
}

/* The download cache's "models--OWNER--NAME" has a folder of links for each revision. */
static bool find_snapshot(DIR *folder, char ret[NAME_MAX]) {
        CLEANUP_CLOSE int fd =
                openat(dirfd(folder), "refs/main", O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
        char revision[65] = {};
        int length;

        if (fd < 0 || read(fd, revision, sizeof(revision) - 1) <= 0)
                return false;
        length = (int)strspn(revision, "0123456789abcdef");
        snprintf(ret, NAME_MAX, "snapshots/%.*s", length, revision);
        return length > 0 && has_file(folder, ret);
}

int folder_resolve(const char *path, char **ret, struct error *error) {
        CLEANUP(closedirp) DIR *folder = opendir(path);
        CLEANUP_FREE char *snapshot_path = NULL;
        char snapshot[NAME_MAX];
        int r;

        if (!folder && (errno == ENOTDIR || errno == ENOENT)) {
                *ret = strdup(path);
                return *ret ? 0 : fail_oom(error);
        }
        if (folder && find_snapshot(folder, snapshot)) {
                r = join(path, snapshot, &snapshot_path, error);
                if (r < 0)
                        return r;
                path = snapshot_path;
                closedir(folder);
                folder = opendir(path);
        }
        return folder ? choose(path, folder, ret, error)
                      : fail_errno(error, "cannot open %s: %m", path);
}
