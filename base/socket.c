/* SPDX-License-Identifier: MIT */
#include <string.h>

#include "base/socket.h"

int socket_address_parse(const char *text, struct socket_address *ret, struct error *error) {
        struct socket_address address = { .un.sun_family = AF_UNIX };
        size_t length = strlen(text);
        bool abstract = text[0] == '@';

        if (length == (abstract ? 1 : 0))
                return fail(error, -EINVAL, "the socket address is empty: give a path or @name");
        if (length >= sizeof(address.un.sun_path))
                return fail(error, -EINVAL,
                            "the socket address %.200s has %zu bytes, and the kernel allows %zu: "
                            "choose a shorter one",
                            text, length, sizeof(address.un.sun_path) - 1);

        memcpy(address.un.sun_path, text, length);
        if (abstract)
                address.un.sun_path[0] = '\0';
        address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length + !abstract);
        *ret = address;
        return 0;
}

int socket_connect(const struct socket_address *address) {
        CLEANUP_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

        if (fd < 0)
                return negative_errno();
        if (connect(fd, (const struct sockaddr *)&address->un, address->length) < 0)
                return errno == ECONNREFUSED || errno == ENOTDIR ? -ENOENT : negative_errno();
        return take_fd(&fd);
}

int socket_peer(int fd, struct ucred *ret) {
        socklen_t length = sizeof(*ret);

        return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, ret, &length) < 0 ? negative_errno() : 0;
}
