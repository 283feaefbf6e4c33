/* SPDX-License-Identifier: MIT */

/*
 * The folder in which tenants outlast the daemon. Only its user and root can enter it.
 *
 *   NAME/shmd.sock   NAME is what containers mount, so it is made once and never replaced
 *   NAME:settings    one saved_tenant; a stored format
 */

#pragma once

#include <limits.h>

#include "daemon/config/tenant.h"

struct tenant_folder {
        const char *path; /* NULL if the daemon has none */
        int fd;           /* -1 until it is open and locked */
};

struct saved_tenant {
        uint32_t uid;
        bool is_from_file;
        struct tenant_settings settings;
};

struct socket_path {
        char text[PATH_MAX];
};

/* Does nothing if it is open. Without @create, -ENOENT if it is not there. */
int tenant_folder_open(struct tenant_folder *folder, bool create, struct error *error);
/* Calls @each for every tenant that has settings there, and stops at a negative result. */
int tenant_folder_scan(const struct tenant_folder *folder, int (*each)(const char *name, void *),
                       void *userdata);
int tenant_folder_read(const struct tenant_folder *folder, const char *name,
                       struct saved_tenant *ret, struct error *error);
/* The old settings stay if this fails. */
int tenant_folder_write(const struct tenant_folder *folder, const char *name,
                        const struct saved_tenant *saved, struct error *error);
int tenant_folder_remove(const struct tenant_folder *folder, const char *name, struct error *error);

struct socket_path tenant_folder_socket(const struct tenant_folder *folder, const char *name);
/* Returns a listening socket, whose file replaces any earlier one. */
int tenant_folder_listen(const struct tenant_folder *folder, const char *name, struct error *error);
/* Tells the socket's file from that of any other socket that is still open; 0 if there is none. */
uint64_t tenant_folder_socket_id(const struct tenant_folder *folder, const char *name);
