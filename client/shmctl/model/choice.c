/* SPDX-License-Identifier: MIT */

/* Tells a file, a model's folder, a pipeline and the hub's cache apart. */

#include <dirent.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/choice.h"
#include "client/shmctl/model/pipeline.h"

DEFINE_CLEANUP(DIR *, closedir)

/* The hub's cache has such a folder for each repository, with a snapshot for each revision. */
static bool is_cached_repository(const char *path) {
        CLEANUP_FREE char *real = realpath(path, NULL);

        return path_has(path, "snapshots") &&
               (path_has(path, "refs") || path_has(path, "blobs") ||
                (real && strncmp(basename(real), "models--", strlen("models--")) == 0));
}

static int read_main_ref(const char *repository, char ret[NAME_MAX + 1], struct error *error) {
        CLEANUP(source_done) struct source ref = { .fd = -1 };
        int r = source_open(&ref, path_join(repository, "refs/main"), error);

        if (r >= 0)
                r = source_read(&ref, 0, ret, min_u64(ref.size, NAME_MAX), error);
        if (r < 0)
                return r;
        ret[strspn(ret, "0123456789abcdef")] = '\0';
        return *ret ? 0 : fail(error, -EBADMSG, "%s names no commit", ref.path);
}

/* A download by commit leaves no ref. */
static int find_only_snapshot(const char *snapshots, char ret[NAME_MAX + 1], struct error *error) {
        CLEANUP(closedirp) DIR *stream = opendir(snapshots);

        if (!stream)
                return fail_errno(error, "cannot open %s: %m", snapshots);
        for (const struct dirent *entry; (entry = readdir(stream));) {
                if (entry->d_name[0] == '.')
                        continue;
                if (*ret)
                        return fail(error, -EINVAL,
                                    "%s holds both %s and %s, and there is no refs/main: name the "
                                    "snapshot to load",
                                    snapshots, ret, entry->d_name);
                text_copy(ret, NAME_MAX + 1, entry->d_name);
        }
        return *ret ? 0 : fail(error, -ENOENT, "%s is empty: download the model", snapshots);
}

static int find_snapshot(const char *repository, char **ret, struct error *error) {
        CLEANUP_FREE char *snapshots = path_join(repository, "snapshots");
        char commit[NAME_MAX + 1] = {};
        int r = path_has(repository, "refs/main") ? read_main_ref(repository, commit, error)
                                                  : find_only_snapshot(snapshots, commit, error);

        if (r >= 0 && !path_has(snapshots, commit))
                return fail(error, -ENOENT,
                            "%s lacks %s, which refs/main names: download the model again, or name "
                            "the snapshot to load",
                            snapshots, commit);
        *ret = path_join(snapshots, commit);
        return r;
}

static int choose_in_folder(struct choice *choice, const char *path, const char *variant,
                            struct error *error) {
        CLEANUP(folder_done) struct folder folder = {};
        CLEANUP_FREE char *snapshot = NULL;
        int r = is_cached_repository(path) ? find_snapshot(path, &snapshot, error) : 0;

        if (r >= 0)
                r = folder_list(&folder, snapshot ?: path, error);
        if (r < 0)
                return r;
        if (!path_has(folder.path, PIPELINE_INDEX))
                return weights_choose(choice, &folder, variant, "", error);
        return pipeline_choose(choice, folder.path, variant, error)
                       ?: pipeline_check_root(choice, &folder, error);
}

int choice_make(struct choice *choice, const char *path, const char *variant, struct error *error) {
        const char *name = basename(path);
        CLEANUP_FREE char *folder = NULL;

        if (path_is_folder(path))
                return choose_in_folder(choice, path, variant, error);
        if (strcmp(name, PIPELINE_INDEX) == 0) {
                folder = or_exit(name == path ? strdup(".") : strndup(path, (size_t)(name - path)));
                return pipeline_choose(choice, folder, variant, error);
        }
        if (variant && !name_has_variant(name, variant) && access(path, F_OK) == 0)
                return fail(error, -EINVAL,
                            "%s is not named as the variant %s: name its folder, or leave "
                            "--variant out",
                            path, variant);
        text_copy(choice->variant, sizeof(choice->variant), variant ?: "");
        choice_add(choice, or_exit(strdup(path)), name, "");
        return 0;
}
