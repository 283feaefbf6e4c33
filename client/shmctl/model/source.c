/* SPDX-License-Identifier: MIT */

/* Opens and reads a model's file, and tells from its status whether it has changed. */

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/vfs.h>
#include <time.h>

#include "client/shmctl/model/source.h"

#define LFS_POINTER_START "version https://git-lfs.github.com/spec/"
#define LFS_POINTER_MAX 1024

/* Time stamps are coarse, so a second change in the same tick would not show. */
#define RECENT_SEC 2

#define ZFS_MAGIC 0x2fc12fc1

void (*source_on_read)(void);

int source_read(const struct source *source, uint64_t offset, void *data, size_t size,
                struct error *error) {
        for (size_t done = 0; done < size;) {
                ssize_t n = TEMP_FAILURE_RETRY(pread(source->fd, (uint8_t *)data + done,
                                                     size - done, (off_t)(offset + done)));

                if (n < 0)
                        return fail_errno(error, "cannot read %s: %m", source->path);
                if (n == 0)
                        return fail(error, -EIO,
                                    "%s ends before its size says: is it being changed?",
                                    source->path);
                done += (size_t)n;
                if (source_on_read)
                        source_on_read();
        }
        return 0;
}

/* Only a process that has a file open for writing keeps others from getting a lease to read it.
 * -EAGAIN if there is one; other failures say nothing. */
static int probe_for_writers(int fd) {
        signal(SIGIO, SIG_IGN); /* sent if one comes just now */
        if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0 || fcntl(fd, F_SETLEASE, F_UNLCK) < 0)
                return negative_errno();
        return 0;
}

/*
 * A program can set a file's mtime, but not its ctime. Yet a write through a shared mapping stamps
 * the file only if the page was clean, so either nobody may have one or the pages must be written
 * out first. tmpfs never cleans a page, FUSE and read-only images tell whatever time they like, and
 * an overlay may hide any of these.
 */
static bool status_shows_changes(const struct source *source) {
        struct statfs system;
        int r;

        if (source->status.st_ctime >= time(NULL) - RECENT_SEC || fstatfs(source->fd, &system) < 0)
                return false;

        switch ((uint32_t)system.f_type) {
        case BTRFS_SUPER_MAGIC:
        case EXT4_SUPER_MAGIC:
        case F2FS_SUPER_MAGIC:
        case XFS_SUPER_MAGIC:
        case ZFS_MAGIC:
                r = probe_for_writers(source->fd);
                return r == 0 || (r != -EAGAIN && fdatasync(source->fd) == 0);
        case NFS_SUPER_MAGIC:
                return fdatasync(source->fd) == 0;
        default:
                return false;
        }
}

static bool is_lfs_pointer(const struct source *source) {
        char start[sizeof(LFS_POINTER_START)] = {};

        return source->size < LFS_POINTER_MAX &&
               pread(source->fd, start, sizeof(start) - 1, 0) > 0 &&
               strcmp(start, LFS_POINTER_START) == 0;
}

int source_open(struct source *source, char *path, struct error *error) {
        source->path = path;
        /* A named pipe must not make this wait. */
        source->fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
        if (source->fd < 0) {
                int r = negative_errno();

                if (r == -ENOENT && lstat(path, &source->status) == 0)
                        return fail(error, r, "%s is a symbolic link to a missing file", path);
                return fail(error, r, "cannot open %s: %m", path);
        }
        if (fstat(source->fd, &source->status) < 0)
                return fail_errno(error, "cannot open %s: %m", path);
        if (!S_ISREG(source->status.st_mode))
                return fail(error, -EINVAL, "%s is not a regular file", path);
        source->size = (uint64_t)source->status.st_size;

        if (is_lfs_pointer(source))
                return fail(error, -EBADMSG,
                            "%s is a Git LFS pointer, not the file itself: run 'git lfs pull'",
                            path);
        source->status_shows_changes = status_shows_changes(source);
        return 0;
}

void source_done(struct source *source) {
        closep(&source->fd);
        free(TAKE(source->path));
}

void hash_mix(uint64_t hash[2], uint64_t value) {
        hash[0] = scramble(hash[0] ^ value) + hash[1];
        hash[1] = scramble(hash[1] + 1) ^ scramble(hash[0]);
}

void source_hash_status(const struct stat *status, uint64_t hash[2]) {
        const uint64_t values[] = {
                status->st_dev,
                status->st_ino,
                (uint64_t)status->st_size,
                (uint64_t)status->st_mtim.tv_sec,
                (uint64_t)status->st_mtim.tv_nsec,
                (uint64_t)status->st_ctim.tv_sec,
                (uint64_t)status->st_ctim.tv_nsec,
        };

        for (size_t i = 0; i < ARRAY_SIZE(values); i++)
                hash_mix(hash, values[i]);
}

int source_check_unchanged(const struct source *source, struct error *error) {
        uint64_t before[2] = {}, after[2] = {};
        struct stat status;
        char beyond;

        if (fstat(source->fd, &status) < 0)
                return fail_errno(error, "cannot read %s: %m", source->path);
        source_hash_status(&source->status, before);
        source_hash_status(&status, after);
        if (memcmp(before, after, sizeof(before)) != 0)
                return fail(error, -EAGAIN, "%s changed while it was being read: try again",
                            source->path);
        if (pread(source->fd, &beyond, 1, source->status.st_size) > 0)
                return fail(error, -EINVAL, "%s is longer than its size says: load a copy of it",
                            source->path);
        return 0;
}
