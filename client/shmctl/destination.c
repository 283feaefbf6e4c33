/* SPDX-License-Identifier: MIT */

/* Writes to a stream, or to a temporary file that is then renamed over the old one. */

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "client/shmctl/destination.h"
#include "client/shmctl/io.h"
#include "client/shmctl/memory.h"

#define LINKS_MAX 40

/* Resolves @name against the folder that @path is in. */
static char *path_beside(const char *path, const char *name) {
        int folder_length = name[0] == '/' ? 0 : (int)(basename(path) - path);

        return xasprintf("%.*s%s", folder_length, path, name);
}

static bool is_in_proc(const char *path) {
        CLEANUP_CLOSE int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        struct statfs status;

        return fd >= 0 && fstatfs(fd, &status) == 0 && status.f_type == PROC_SUPER_MAGIC;
}

/* Follows links, also to a file that is not there yet. Leaves *@ret alone for a path like
 * /dev/fd/3, which means an open file and not a name. */
static int find_target(const char *path, char **ret, struct error *error) {
        CLEANUP_FREE char *current = or_exit(strdup(path));

        for (int i = 0; i < LINKS_MAX; i++) {
                CLEANUP_FREE char *previous = NULL;
                char link[PATH_MAX];
                ssize_t length;

                if (is_in_proc(current))
                        return 0;
                length = readlink(current, link, sizeof(link) - 1);
                if (length < 0) {
                        *ret = TAKE(current);
                        return 0;
                }
                link[length] = '\0';
                previous = current;
                current = path_beside(previous, link);
        }
        return fail(error, -ELOOP, "cannot open %s: %m", path);
}

static bool is_stdout(const struct stat *file) {
        struct stat output;

        /* "-o /dev/null >/dev/null" needs no special care, and main() may have put it there. */
        return !S_ISCHR(file->st_mode) && fstat(STDOUT_FILENO, &output) == 0 &&
               output.st_dev == file->st_dev && output.st_ino == file->st_ino;
}

static int open_stdout(struct destination *destination, struct error *error) {
        destination->name = "standard output";
        destination->is_stdout = true;
        /* A copy can be closed, which is when some file systems report errors. */
        destination->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
        return destination->fd < 0 ? fail_errno(error, "cannot use standard output: %m") : 0;
}

/* @old is the file to be replaced, or NULL. */
static int open_temporary(struct destination *destination, const struct stat *old,
                          struct error *error) {
        CLEANUP_FREE char *temporary = path_beside(destination->target, ".shmctl-XXXXXX");
        mode_t mask = umask(0), mode = old ? old->st_mode & ACCESSPERMS : DEFFILEMODE & ~mask;

        umask(mask);
        if (old && euidaccess(destination->target, W_OK) < 0)
                return fail_errno(error, "cannot write to %s: %m", destination->name);

        interrupts_defer();
        destination->fd = mkostemp(temporary, O_CLOEXEC);
        if (destination->fd < 0)
                return fail_errno(error, "cannot create a file in the folder of %s: %m",
                                  destination->name);
        destination->temporary = TAKE(temporary);

        /* Only root can keep the owner. What the old group was allowed is not for another. */
        if (old && fchown(destination->fd, old->st_uid, old->st_gid) < 0 &&
            fchown(destination->fd, (uid_t)-1, old->st_gid) < 0)
                mode &= ~(mode_t)S_IRWXG;
        /* Some file systems have no modes, and 0600 is the safe side. */
        (void)fchmod(destination->fd, mode);
        return 0;
}

int destination_open(struct destination *destination, const char *path, struct error *error) {
        struct stat status = {};
        bool exists;
        int r;

        if (!path || strcmp(path, "-") == 0)
                return open_stdout(destination, error);

        exists = stat(path, &status) == 0;
        if (!exists && errno != ENOENT)
                return fail_errno(error, "cannot open %s: %m", path);
        if (exists && is_stdout(&status))
                return open_stdout(destination, error);

        destination->name = path;
        if (!exists || S_ISREG(status.st_mode)) {
                r = find_target(path, &destination->target, error);
                if (r < 0)
                        return r;
                if (destination->target)
                        return open_temporary(destination, exists ? &status : NULL, error);
        }

        /* Unlike in a pipeline, nobody else would tell that the reader has gone. */
        signal(SIGPIPE, SIG_IGN);
        destination->fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY |
                                             (S_ISREG(status.st_mode) ? O_APPEND : 0));
        return destination->fd < 0 ? fail_errno(error, "cannot open %s: %m", path) : 0;
}

static int commit(struct destination *destination, struct error *error) {
        if ((destination->temporary && fsync(destination->fd) < 0) ||
            close(take_fd(&destination->fd)) < 0)
                return fail_errno(error, "cannot write to %s: %m", destination->name);
        if (destination->temporary && rename(destination->temporary, destination->target) < 0)
                return fail_errno(error, "cannot replace %s: %m", destination->name);
        free(TAKE(destination->temporary));
        return 0;
}

int destination_write(struct destination *destination, const void *data, size_t size,
                      struct error *error) {
        int r = write_fully(destination->fd, destination->name, data, size, error);

        return r < 0 ? r : commit(destination, error);
}

int destination_fill(struct destination *destination, shmc_buffer *buffer, uint64_t offset,
                     uint64_t size, struct error *error) {
        CLEANUP_FREE void *chunk = malloc(CHUNK_SIZE);

        if (!chunk)
                return fail_oom(error);
        for (uint64_t done = 0; done < size; done += CHUNK_SIZE) {
                size_t n = min_u64(CHUNK_SIZE, size - done);
                int r = shmc_read(buffer, offset + done, chunk, n);

                if (r < 0)
                        return fail(error, r, "%s", shmc_last_error());
                r = write_fully(destination->fd, destination->name, chunk, n, error);
                if (r < 0)
                        return r;
        }
        return commit(destination, error);
}

void destination_done(struct destination *destination) {
        closep(&destination->fd);
        if (destination->temporary)
                unlink(destination->temporary);
        free(TAKE(destination->temporary));
        free(TAKE(destination->target));
}
