/* SPDX-License-Identifier: MIT */

/* Reads and writes the tenants' folder, and makes their sockets in it. */

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/text.h"
#include "daemon/front/tenant-folder.h"
#include "proto/tenants.h"

#define SOCKET_NAME "shmd.sock"
#define SETTINGS_SUFFIX ":settings"
#define NEW_SETTINGS ":new"

DEFINE_CLEANUP(DIR *, closedir)

struct entry_name {
        char text[NAME_MAX + 1];
};

static struct entry_name entry_name(const char *name, const char *suffix) {
        struct entry_name result;

        snprintf(result.text, sizeof(result.text), "%s%s", name, suffix);
        return result;
}

/* clang-format off */
LOCAL_RECORD(settings_record,
        (uint32_t, uid)
        (bool, is_from_file)
        (uint64_t, keep_idle_usec)
        (const char *, quotas));
/* clang-format on */

static bool is_empty(const char *path) {
        CLEANUP(closedirp) DIR *entries = opendir(path);
        size_t n = 0;

        while (entries && n <= 2 && readdir(entries))
                n++;
        return entries && n <= 2;
}

int tenant_folder_open(struct tenant_folder *folder, bool create, struct error *error) {
        const char *path = folder->path;
        CLEANUP_CLOSE int fd = -1;
        struct stat status;

        if (folder->fd >= 0)
                return 0;
        if (!path)
                return fail(error, -ENOENT,
                            "shmd has no folder for tenants, since its socket is abstract: start "
                            "it with --tenants=FOLDER");
        if (create && mkdir(path, 0700) < 0 && errno != EEXIST)
                return fail_errno(error, "cannot make %s: %m; choose another with shmd --tenants",
                                  path);
        fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &status) < 0)
                return fail_errno(error, "cannot open the tenants' folder %s: %m", path);

        /* Whoever can enter it can be any tenant. One that was made for shmd is still empty. */
        if (status.st_uid != geteuid() ||
            (status.st_mode & 077 && !(is_empty(path) && fchmod(fd, 0700) == 0)))
                return fail(error, -EPERM,
                            "the tenants' folder %s has owner %u and mode %04o, and must have "
                            "owner %u and mode 0700",
                            path, status.st_uid, status.st_mode & 07777, geteuid());
        if (flock(fd, LOCK_EX | LOCK_NB) < 0)
                return fail(error, -EADDRINUSE,
                            "another shmd has its tenants in %s: give each its own --tenants",
                            path);
        folder->fd = take_fd(&fd);
        return 0;
}

int tenant_folder_scan(const struct tenant_folder *folder, int (*each)(const char *name, void *),
                       void *userdata) {
        CLEANUP(closedirp) DIR *entries = opendir(folder->path);
        int r = entries ? 0 : negative_errno();

        for (const struct dirent *entry; r >= 0 && entries && (entry = readdir(entries));) {
                struct entry_name name = entry_name(entry->d_name, "");
                char *suffix = strchr(name.text, ':');

                if (!suffix || strcmp(suffix, SETTINGS_SUFFIX) != 0)
                        continue;
                *suffix = '\0';
                if (tenant_name_check(name.text, &(struct error){}) >= 0)
                        r = each(name.text, userdata);
        }
        return r;
}

int tenant_folder_read(const struct tenant_folder *folder, const char *name,
                       struct saved_tenant *ret, struct error *error) {
        struct entry_name file = entry_name(name, SETTINGS_SUFFIX);
        CLEANUP_CLOSE int fd = openat(folder->fd, file.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        uint8_t bytes[2 * sizeof(struct quotas_text)];
        ssize_t n = fd < 0 ? -1 : read(fd, bytes, sizeof(bytes));
        struct wire wire = wire_reader(bytes, n < 0 ? 0 : (size_t)n);
        struct settings_record record = {};

        if (n < 0)
                return fail_errno(error, "cannot read %s/%s: %m", folder->path, file.text);
        wire_record(&wire, settings_record, &record);
        *ret = (struct saved_tenant){ .uid = record.uid,
                                      .is_from_file = record.is_from_file,
                                      .settings.keep_idle_usec = record.keep_idle_usec };
        if (wire.error || record.uid < PROTO_TENANT_UID_FIRST ||
            record.uid > PROTO_TENANT_UID_LAST ||
            quotas_parse(record.quotas, &ret->settings, error) < 0)
                return fail(error, -EBADMSG, "%s/%s is damaged", folder->path, file.text);
        return 0;
}

int tenant_folder_write(const struct tenant_folder *folder, const char *name,
                        const struct saved_tenant *saved, struct error *error) {
        struct entry_name file = entry_name(name, SETTINGS_SUFFIX);
        struct quotas_text quotas = quotas_format(&saved->settings);
        uint8_t bytes[2 * sizeof(quotas)];
        struct wire wire = wire_writer(bytes, sizeof(bytes));
        CLEANUP_CLOSE int fd =
                openat(folder->fd, NEW_SETTINGS, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

        wire_put(&wire, settings_record, saved->uid, saved->is_from_file,
                 saved->settings.keep_idle_usec, quotas.text);
        if (fd >= 0)
                errno = ENOSPC; /* for a short write */
        if (fd < 0 || write(fd, bytes, wire.position) != (ssize_t)wire.position ||
            renameat(folder->fd, NEW_SETTINGS, folder->fd, file.text) < 0)
                return fail_errno(error, "cannot write %s/%s: %m", folder->path, file.text);
        return 0;
}

/* A container that mounts the folder writable may have left files in it. Such a folder is moved
 * aside, or that container would reach a later tenant of the same name. */
int tenant_folder_remove(const struct tenant_folder *folder, const char *name,
                         struct error *error) {
        char aside[sizeof(":removed-18446744073709551615")];

        snprintf(aside, sizeof(aside), ":removed-%" PRIu64, now_usec());
        unlinkat(folder->fd, entry_name(name, "/" SOCKET_NAME).text, 0);
        if ((unlinkat(folder->fd, name, AT_REMOVEDIR) < 0 && errno != ENOENT &&
             renameat(folder->fd, name, folder->fd, entry_name(name, aside).text) < 0) ||
            (unlinkat(folder->fd, entry_name(name, SETTINGS_SUFFIX).text, 0) < 0 &&
             errno != ENOENT))
                return fail_errno(error, "cannot remove %s/%s: %m", folder->path, name);
        return 0;
}

struct socket_path tenant_folder_socket(const struct tenant_folder *folder, const char *name) {
        struct socket_path result;

        snprintf(result.text, sizeof(result.text), "%s/%s/" SOCKET_NAME, folder->path, name);
        return result;
}

/* Unlike listener_open(), this takes no lock in the socket's folder, which its tenant could hold.
 */
int tenant_folder_listen(const struct tenant_folder *folder, const char *name,
                         struct error *error) {
        struct socket_path path = tenant_folder_socket(folder, name);
        struct socket_address address;
        CLEANUP_CLOSE int fd = -1;
        mode_t old_mask;
        int r;

        r = socket_address_parse(path.text, &address, error);
        if (r < 0)
                return r;
        fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd < 0)
                return fail_errno(error, "cannot make a socket: %m");
        socket_refuse_fds(fd);

        old_mask = umask(0);
        r = mkdirat(folder->fd, name, 0755) < 0 && errno != EEXIST ? -1 : 0;
        umask(0111);
        if (r >= 0) {
                unlink(path.text);
                r = bind(fd, (const struct sockaddr *)&address.un, address.length);
        }
        umask(old_mask);
        if (r < 0 || listen(fd, SOMAXCONN) < 0)
                return fail_errno(error, "cannot listen on %s: %m", path.text);
        return take_fd(&fd);
}

/* An open socket keeps its inode from being used again, even once it has been unlinked. */
uint64_t tenant_folder_socket_id(const struct tenant_folder *folder, const char *name) {
        struct stat status;

        if (fstatat(folder->fd, entry_name(name, "/" SOCKET_NAME).text, &status,
                    AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISSOCK(status.st_mode))
                return 0;
        return scramble(text_hash(name, status.st_dev) + status.st_ino) | 1;
}
