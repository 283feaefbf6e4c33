/* SPDX-License-Identifier: MIT */

/* Lists the folders that may hold the vendor's libraries, and loads a library from them. */

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "hal/ascend/search.h"

#define LOAD_FLAGS (RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE)
#define DEPENDENCY_DEPTH_MAX 16

/* Where the driver's and CANN's installers put libraries, below their prefix. */
static const char *const install_folders[] = {
        "/driver/lib64/driver",         "/driver/lib64/common", "/driver/lib64",      "/cann/lib64",
        "/ascend-toolkit/latest/lib64", "/nnrt/latest/lib64",   "/nnae/latest/lib64",
};

/* Where a library's dependencies are, seen from its own folder. */
static const char *const neighbour_folders[] = { "", "/../common", "/..", "/../inner" };

static bool add_folder(struct ascend_search *search, const char *start, size_t length,
                       const char *suffix) {
        char **folders = reallocarray(search->folders, search->n_folders + 1, sizeof(*folders));

        if (!folders)
                return false;
        search->folders = folders;
        if (asprintf(&folders[search->n_folders], "%.*s%s", (int)length, start, suffix) < 0)
                return false;
        search->n_folders++;
        return true;
}

static bool add_prefix(struct ascend_search *search, const char *prefix) {
        for (size_t i = 0; i < ARRAY_SIZE(install_folders); i++)
                if (!add_folder(search, prefix, strlen(prefix), install_folders[i]))
                        return false;
        return true;
}

static bool add_folders(struct ascend_search *search) {
        const char *list = secure_getenv("LD_LIBRARY_PATH");
        const char *cann = secure_getenv("ASCEND_HOME_PATH");

        while (!text_is_empty(list)) {
                size_t length = strcspn(list, ":;");

                if (length > 0 && !add_folder(search, list, length, ""))
                        return false;
                list += length + (list[length] != '\0');
        }
        search->n_from_linker = search->n_folders;

        if (search->configured &&
            !(add_folder(search, search->configured, strlen(search->configured), "") &&
              add_prefix(search, search->configured)))
                return false;
        if (!text_is_empty(cann) && !add_folder(search, cann, strlen(cann), "/lib64"))
                return false;
        return add_prefix(search, ASCEND_INSTALL_PREFIX);
}

int ascend_search_init(struct ascend_search *search, const char *configured, struct error *error) {
        *search = (struct ascend_search){ .configured = configured };
        if (!add_folders(search)) {
                ascend_search_deinit(search);
                return fail_oom(error);
        }
        return 0;
}

void ascend_search_deinit(struct ascend_search *search) {
        for (size_t i = 0; i < search->n_folders; i++)
                free(search->folders[i]);
        free(search->folders);
        *search = (struct ascend_search){};
}

static bool find_in(const char *folder, const char *suffix, const char *name, char ret[PATH_MAX]) {
        return snprintf(ret, PATH_MAX, "%s%s/%s", folder, suffix, name) < PATH_MAX &&
               access(ret, F_OK) == 0;
}

/* Cuts off the last part of @path if that ends in @ending. */
static bool cut_last_part(char *path, const char *ending) {
        char *slash = strrchr(path, '/');
        size_t length = slash ? strlen(slash) : 0;

        if (!slash || length < strlen(ending) ||
            strcmp(slash + length - strlen(ending), ending) != 0)
                return false;
        while (slash > path && slash[-1] == '/')
                slash--;
        *slash = '\0';
        return true;
}

/* CANN's lib64 is a link to ARCHITECTURE-linux/lib64, and either may be on the path. */
bool ascend_search_home(const struct ascend_search *search, char ret[PATH_MAX]) {
        for (size_t i = 0; i < search->n_folders; i++) {
                if (!find_in(search->folders[i], "", "libascendcl.so", ret))
                        continue;
                if (!cut_last_part(ret, "/libascendcl.so") || !cut_last_part(ret, "/lib64"))
                        return false;
                cut_last_part(ret, "-linux");
                return true;
        }
        return false;
}

static bool find_dependency(const struct ascend_search *search, const char *dependant,
                            const char *name, char ret[PATH_MAX]) {
        char folder[PATH_MAX];

        text_copy(folder, (size_t)(strrchr(dependant, '/') - dependant) + 1, dependant);
        for (size_t i = 0; i < ARRAY_SIZE(neighbour_folders); i++)
                if (find_in(folder, neighbour_folders[i], name, ret))
                        return true;
        for (size_t i = 0; i < search->n_folders; i++)
                if (find_in(search->folders[i], "", name, ret))
                        return true;
        return false;
}

/* The linker's messages start with the object that they are about, in every locale. That is a
 * bare name only if the object was not found. */
static bool parse_missing(const char *message, char ret[NAME_MAX + 1]) {
        size_t length = strcspn(message, ":/");

        if (message[length] != ':' || length > NAME_MAX)
                return false;
        text_copy(ret, length + 1, message);
        return true;
}

static bool is_loaded(const char *name) {
        return dlopen(name, LOAD_FLAGS | RTLD_NOLOAD);
}

/* The vendor's libraries rely on LD_LIBRARY_PATH, which a running process cannot change. But the
 * linker takes a loaded library for any dependency on its soname, so load those first. */
static void *load_file(const struct ascend_search *search, const char *path, unsigned depth,
                       struct error *error) {
        for (;;) {
                char missing[NAME_MAX + 1], dependency[PATH_MAX];
                void *handle = dlopen(path, LOAD_FLAGS);

                if (handle)
                        return handle;
                error_format(error, -ENODEV, "%s", dlerror());

                if (depth == DEPENDENCY_DEPTH_MAX || !parse_missing(error->text, missing) ||
                    is_loaded(missing) || !find_dependency(search, path, missing, dependency) ||
                    !load_file(search, dependency, depth + 1, error) || !is_loaded(missing))
                        return NULL;
        }
}

static int fail_not_found(const struct ascend_search *search, const char *name,
                          struct error *error) {
        const char *list = secure_getenv("LD_LIBRARY_PATH");

        return fail(error, -ENOENT,
                    "%s is not in LD_LIBRARY_PATH (%.300s), %.200s%s$ASCEND_HOME_PATH/lib64, the "
                    "usual folders under " ASCEND_INSTALL_PREFIX " or the linker's cache; install "
                    "the Ascend driver and CANN, or name their folders in LD_LIBRARY_PATH (for "
                    "the daemon, LibraryDirectory= will do)",
                    name, text_is_empty(list) ? "unset" : list, search->configured ?: "",
                    search->configured ? ", " : "");
}

static int fail_broken(const char *path, const char *message, struct error *error) {
        return fail(error, -ENODEV,
                    "%.300s does not load: %.400s; repair the installation, or add the folder of "
                    "what is missing to LD_LIBRARY_PATH",
                    path, message);
}

int ascend_search_load(const struct ascend_search *search, const char *name,
                       struct ascend_library *ret, struct error *error) {
        struct ascend_library library = { .handle = dlopen(name, LOAD_FLAGS | RTLD_NOLOAD) };
        char path[PATH_MAX], missing[NAME_MAX + 1];
        struct error attempt;
        int r = 0;

        for (size_t i = 0; i < search->n_folders && !library.handle; i++) {
                if (!find_in(search->folders[i], "", name, path))
                        continue;
                library.handle = load_file(search, path, 0, &attempt);
                library.off_linker_path = i >= search->n_from_linker;
                if (!library.handle && r == 0)
                        r = fail_broken(path, attempt.text, error);
        }

        if (!library.handle)
                library = (struct ascend_library){ .handle = dlopen(name, LOAD_FLAGS) };
        if (!library.handle) {
                const char *message = dlerror();

                if (r < 0)
                        return r;
                if (parse_missing(message, missing) && strcmp(missing, name) == 0)
                        return fail_not_found(search, name, error);
                return fail_broken(name, message, error);
        }

        *ret = library;
        return 0;
}
