/* SPDX-License-Identifier: MIT */

/* Finds, connects and shuts down Unix sockets. */

#include <stdio.h>
#include <string.h>

#include "base/socket.h"
#include "base/text.h"

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

const char *socket_default_address(char path[PATH_MAX]) {
        const char *address = secure_getenv("SHMD_SOCKET");
        const char *runtime = secure_getenv("XDG_RUNTIME_DIR");

        if (!text_is_empty(address))
                return address;
        snprintf(path, PATH_MAX, "%s/" USER_SOCKET, runtime ?: "");
        return !text_is_empty(runtime) && access(path, F_OK) == 0 ? path : SYSTEM_SOCKET;
}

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

void socket_refuse_fds(int fd) {
        setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &(int){ 0 }, sizeof(int));
}

static bool is_message(int fd, const struct msghdr *message) {
        socklen_t length = sizeof(int);
        int type;

        return message->msg_flags & MSG_CTRUNC &&
               getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) == 0 && type != SOCK_STREAM;
}

void socket_drain(int fd) {
        char bytes[16 * KIB];
        struct msghdr message = { .msg_iov = &(struct iovec){ bytes, sizeof(bytes) },
                                  .msg_iovlen = 1 };
        ssize_t n;

        shutdown(fd, SHUT_RDWR);
        /* Credentials that find no room tell an empty message from the end. */
        setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int));
        do
                n = recvmsg(fd, &message, MSG_DONTWAIT);
        while (n > 0 || (n < 0 && errno == ECONNRESET) || (n == 0 && is_message(fd, &message)));
}
