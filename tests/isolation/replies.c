/* SPDX-License-Identifier: MIT */

/* The library against a mock daemon, whose answer to an allocation is wrong in one way. */

#include <poll.h>
#include <sys/mman.h>

#include "base/socket.h"
#include "base/text.h"
#include "tests/isolation/users.h"

#define SIZE 100

enum flaw {
        FLAWLESS,
        NO_LIFELINE,
        NO_SESSION,
        OTHER_TYPE,
        ENDLESS_PACKET,
        POSITIVE_RESULT,
        HOSTILE_SENTENCE,
        NO_BUFFER,
        NO_DESCRIPTOR,
        SHORT_FILE,
        EMPTY_SEGMENT,
        ODD_ALIGNMENT,
        HUGE_GUARD,
        BEYOND_SEGMENT,
        WRAPPING_OFFSET,
        OTHER_SIZE,
        READ_ONLY,
        HOSTILE_LABEL,
        HOSTILE_DEVICE,
        N_FLAWS
};

struct mock {
        int listener;
        enum flaw flaw;
};

static void welcome(struct raw *client, enum flaw flaw) {
        struct packet *packet = proto_greeting(PROTO_MAGIC, PROTO_VERSION, 0, NULL);
        int pair[2];

        ASSERT(raw_receive(client), "there is no greeting");
        ASSERT_SYS(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair));
        wire_put(&packet->wire, msg_welcome, .session = flaw != NO_SESSION);
        if (flaw != NO_LIFELINE)
                ASSERT_EQ(packet_add_fd(packet, pair[1]), 0);
        raw_send(client, packet);
}

static void answer(struct raw *client, enum flaw flaw) {
        struct packet *packet = packet_new(flaw == OTHER_TYPE ? PACKET_IMPORT : PACKET_ALLOC,
                                           client->reply.header.tag);
        int fd = ASSERT_SYS(memfd_create("mock", MFD_CLOEXEC));

        if (flaw == ENDLESS_PACKET)
                raw_send_bytes(client, "\1\0\0\10\377\377\377\377", PACKET_HEADER_SIZE);
        ASSERT_SYS(ftruncate(fd, flaw == SHORT_FILE ? MIB / 2 : MIB));
        if (flaw != NO_DESCRIPTOR)
                ASSERT_EQ(packet_add_fd(packet, fd), 0);

        if (flaw == HOSTILE_SENTENCE)
                wire_put(&packet->wire, msg_result, -EBADMSG, "\033[2J");
        else
                wire_put(&packet->wire, msg_result, .code = flaw == POSITIVE_RESULT);
        wire_put(&packet->wire, msg_grant, .segment = 1, .size = flaw == EMPTY_SEGMENT ? 0 : MIB,
                 .alignment = flaw == ODD_ALIGNMENT ? 3 : 64,
                 .guard_size = flaw == HUGE_GUARD ? UINT64_C(1) << 63 : 0, .writable = true,
                 .has_fd = true);
        if (flaw != NO_BUFFER)
                wire_put(&packet->wire, msg_buffer, .id = 2, .segment = 1,
                         .offset = flaw == WRAPPING_OFFSET ? UINT64_MAX - 1
                                                           : MIB - SIZE + (flaw == BEYOND_SEGMENT),
                         .size = SIZE - (flaw == OTHER_SIZE),
                         .flags = flaw == READ_ONLY ? PROTO_READ_ONLY : 0,
                         .device = flaw == HOSTILE_DEVICE ? "host\n" : "host",
                         .label = flaw == HOSTILE_LABEL ? "\033[2J" : "");
        raw_send(client, packet);
}

static void serve(struct child *parent, void *argument) {
        const struct mock *mock = argument;
        struct raw client = { .lifeline = -1 };

        wait_for_fd(mock->listener, POLLIN);
        stream_init(&client.stream, ASSERT_SYS(accept4(mock->listener, NULL, NULL, SOCK_CLOEXEC)),
                    false);
        welcome(&client, mock->flaw);
        if (raw_receive(&client))
                answer(&client, mock->flaw);
        linger();
}

static void start_mock(enum flaw flaw) {
        CLEANUP_CLOSE int listener = ASSERT_SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
        const char *path = format("%s/mock.sock", test_folder());
        struct socket_address address;
        struct error error;

        ASSERT_EQ(socket_address_parse(path, &address, &error), 0);
        ASSERT_SYS(bind(listener, (struct sockaddr *)&address.un, address.length));
        ASSERT_SYS(listen(listener, 1));
        child_start(serve, &(struct mock){ listener, flaw });
        setenv("SHMD_SOCKET", path, 1);
}

TEST(wrong_reply_is_refused_and_leaves_nothing, .n_loops = N_FLAWS) {
        shmc_buffer *b = NULL;
        shmc *c = NULL;
        size_t n_fds;
        int r;

        start_mock(_i);
        n_fds = count_fds(getpid());
        r = shmc_connect(NULL, &c);
        if (r >= 0)
                r = shmc_alloc(c, SIZE, NULL, &b);

        if (_i == FLAWLESS) {
                ASSERT_OK(r);
                fill(b, 1);
                ASSERT_EQ(count_mappings("memfd:mock"), 1);
        } else {
                ASSERT_FAILS(r, -EBADMSG, "");
                ASSERT(!b && text_is_printable(shmc_last_error()), "something got through");
        }
        shmc_release(b);
        shmc_disconnect(c);
        ASSERT_EQ(count_mappings("memfd:mock"), 0);
        ASSERT_EQ(count_fds(getpid()), n_fds);
}
