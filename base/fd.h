/* SPDX-License-Identifier: MIT */

/* Reaching an open file by a path. */

#pragma once

#include <fcntl.h>
#include <stdio.h>

#include "base/util.h"

struct fd_path {
        char text[sizeof("/proc/self/fd/-2147483648")];
};

static inline struct fd_path fd_path(int fd) {
        struct fd_path path;

        snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
        return path;
}

/* Unlike a duplicate, the result has an access mode and locks of its own. */
static inline int fd_reopen(int fd, int flags) {
        int other = open(fd_path(fd).text, flags | O_CLOEXEC);

        return other < 0 ? negative_errno() : other;
}
