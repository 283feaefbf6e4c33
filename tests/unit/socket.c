/* SPDX-License-Identifier: MIT */
#include <fcntl.h>

#include "base/socket.h"
#include "tests/support/asserts.h"

#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)

static struct socket_address parsed(const char *text) {
        struct socket_address address;
        struct error error;

        ASSERT(socket_address_parse(text, &address, &error) == 0, "%s", error.text);
        return address;
}

TEST(abstract_names_have_no_terminator) {
        struct socket_address path = parsed("/a/b"), name = parsed("@ab");

        ck_assert_str_eq(path.un.sun_path, "/a/b");
        ASSERT_EQ(path.length, PATH_OFFSET + 5);
        ck_assert_mem_eq(name.un.sun_path, "\0ab", 3);
        ASSERT_EQ(name.length, PATH_OFFSET + 3);
}

TEST(addresses_are_never_cut_short) {
        struct socket_address address = parsed(format("/%0106d", 0));
        struct error error;

        ASSERT_EQ(strlen(address.un.sun_path), 107);
        ASSERT_EQ(socket_address_parse(format("/%0107d", 0), &address, &error), -EINVAL);
        ASSERT_CONTAINS(error.text, "108 bytes");
        ASSERT_EQ(socket_address_parse("", &address, &error), -EINVAL);
        ASSERT_EQ(socket_address_parse("@", &address, &error), -EINVAL);
}

TEST(connecting_tells_absent_from_busy, .n_loops = 2) {
        struct socket_address address = parsed(format("%s%s/socket", _i ? "@" : "", test_folder()));
        CLEANUP_CLOSE int listener = ASSERT_SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
        CLEANUP_CLOSE int fd = -1;
        struct ucred peer;

        ASSERT_EQ(socket_connect(&address), -ENOENT);
        ASSERT_SYS(bind(listener, (struct sockaddr *)&address.un, address.length));
        ASSERT_EQ(socket_connect(&address), -ENOENT);

        ASSERT_SYS(listen(listener, 0));
        fd = socket_connect(&address);
        ck_assert_int_ge(fd, 0);
        ck_assert(fcntl(fd, F_GETFD) & FD_CLOEXEC);
        ck_assert(fcntl(fd, F_GETFL) & O_NONBLOCK);
        ASSERT_EQ(socket_peer(fd, &peer), 0);
        ASSERT_EQ(peer.pid, getpid());
        ASSERT_EQ(socket_connect(&address), -EAGAIN);
}
