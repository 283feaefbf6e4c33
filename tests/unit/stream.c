/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "proto/stream.h"
#include "tests/support/asserts.h"
#include "tests/support/system.h"

#define TYPE PACKET_TYPE(7, 9)

/* A signal cannot be aimed at a call that never blocks, so these stand in for libc's. */
static bool interrupting;
static unsigned n_calls;

static bool interrupt(void) {
        errno = EINTR;
        return interrupting && ++n_calls % 3 != 0;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
        return interrupt() ? -1 : syscall(SYS_sendmsg, fd, message, flags);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags) {
        return interrupt() ? -1 : syscall(SYS_recvmsg, fd, message, flags);
}

struct pair {
        struct stream sender, receiver;
};

static void close_pair(void *argument) {
        struct pair *pair = argument;

        stream_deinit(&pair->sender);
        stream_deinit(&pair->receiver);
}

static struct pair *open_pair(void) {
        struct pair *pair = test_alloc(sizeof(*pair));
        int fds[2];

        ASSERT_SYS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds));
        stream_init(&pair->sender, fds[0], false);
        stream_init(&pair->receiver, fds[1], true);
        test_defer(close_pair, pair);
        return pair;
}

/* The payload follows from the tag, and so does the size of each descriptor's file. */
static struct packet *make_packet(uint16_t tag, size_t size, unsigned n_fds) {
        struct packet *packet = packet_new(TYPE, tag);

        for (size_t i = 0; i < size; i++)
                wire_raw(&packet->wire, &(uint8_t){ (uint8_t)(tag + i % 251) }, 1);
        for (unsigned i = 0; i < n_fds; i++) {
                CLEANUP_CLOSE int fd = ASSERT_SYS(memfd_create("test", MFD_CLOEXEC));

                ASSERT_SYS(ftruncate(fd, 10 * tag + i));
                ASSERT_EQ(packet_add_fd(packet, fd), 0);
        }
        ASSERT_EQ(packet_seal(packet), 0);
        return packet;
}

static void expect_packet(struct stream *stream, uint16_t tag, size_t size, unsigned n_fds) {
        CLEANUP(received_deinit) struct received received = {};

        ASSERT_EQ(stream_next(stream, &received), 1);
        ASSERT_EQ(received.header.type, TYPE);
        ASSERT_EQ(received.header.tag, tag);
        ASSERT_EQ(received.payload.size, size);
        for (size_t i = 0; i < size; i++)
                ASSERT_EQ(received.payload.data[i], (uint8_t)(tag + i % 251));

        ASSERT_EQ(received.fds.n_fds, n_fds);
        for (unsigned i = 0; i < n_fds; i++) {
                struct stat status;

                ASSERT_SYS(fstat(received.fds.fds[i], &status));
                ASSERT_EQ(status.st_size, 10 * tag + i);
                ASSERT_EQ(fcntl(received.fds.fds[i], F_GETFD), FD_CLOEXEC);
        }
}

/* Writes and reads until a whole packet is there. Returns the number of reads. */
static unsigned transfer(struct pair *pair) {
        struct received received;
        unsigned n_reads = 0;

        for (; stream_peek(&pair->receiver, &received) == 0; n_reads++) {
                ASSERT(stream_flush(&pair->sender, SIZE_MAX) >= 0, "cannot write");
                ASSERT_EQ(stream_fill(&pair->receiver), 1);
        }
        return n_reads;
}

TEST(packet_arrives_a_byte_at_a_time) {
        CLEANUP(packet_freep) struct packet *packet = make_packet(1, 40, 0);
        struct pair *pair = open_pair();
        struct received received;

        for (size_t i = 0; i < packet->wire.position; i++) {
                ASSERT_EQ(stream_next(&pair->receiver, &received), 0);
                ASSERT_EQ(stream_fill(&pair->receiver), 0);
                ASSERT_EQ(write(pair->sender.fd, packet->wire.data + i, 1), 1);
                ASSERT_EQ(stream_fill(&pair->receiver), 1);
        }
        expect_packet(&pair->receiver, 1, 40, 0);
        ASSERT_EQ(stream_next(&pair->receiver, &received), 0);
}

TEST(many_packets_arrive_in_one_read) {
        struct pair *pair = open_pair();

        for (uint16_t tag = 0; tag < 200; tag++)
                stream_queue(&pair->sender, make_packet(tag, tag % 7, 0));
        ASSERT_EQ(transfer(pair), 1);
        for (uint16_t tag = 0; tag < 200; tag++)
                expect_packet(&pair->receiver, tag, tag % 7, 0);
}

TEST(longest_packet_survives_short_writes) {
        struct pair *pair = open_pair();

        ASSERT_SYS(setsockopt(pair->sender.fd, SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int)));
        stream_queue(&pair->sender, make_packet(1, PACKET_PAYLOAD_MAX, 2));
        stream_queue(&pair->sender, make_packet(2, 5, 0));
        ASSERT_EQ(stream_flush(&pair->sender, SIZE_MAX), 2);
        ck_assert(stream_has_output(&pair->sender));

        transfer(pair);
        expect_packet(&pair->receiver, 1, PACKET_PAYLOAD_MAX, 2);
        transfer(pair);
        expect_packet(&pair->receiver, 2, 5, 0);
        stream_shrink(&pair->receiver);
        ck_assert_uint_lt(pair->receiver.input_capacity, 64 * KIB);
}

/* Plain, with a small socket buffer, and with two of three calls interrupted. */
TEST(descriptors_stay_with_their_packet, .n_loops = 3) {
        static const size_t sizes[] = { 0, 1, 30, 300, 4080, 4088, 4096, 20000 };
        struct {
                size_t size;
                unsigned n_fds;
        } sent[400];
        uint64_t seed = test_seed(2) + (uint64_t)_i;
        struct pair *pair = open_pair();
        size_t n_open = count_fds(getpid());

        if (_i == 1)
                ASSERT_SYS(setsockopt(pair->sender.fd, SOL_SOCKET, SO_SNDBUF, &(int){ 1 },
                                      sizeof(int)));
        interrupting = _i == 2;
        for (size_t i = 0; i < ARRAY_SIZE(sent); i++) {
                sent[i].size = sizes[random_below(&seed, ARRAY_SIZE(sizes))];
                sent[i].n_fds =
                        random_below(&seed, 2) ? 0 : random_below(&seed, PACKET_FDS_MAX + 1);
                stream_queue(&pair->sender, make_packet((uint16_t)i, sent[i].size, sent[i].n_fds));
        }
        for (size_t i = 0; i < ARRAY_SIZE(sent); i++) {
                transfer(pair);
                expect_packet(&pair->receiver, (uint16_t)i, sent[i].size, sent[i].n_fds);
        }
        ASSERT_EQ(n_calls > 0, interrupting);
        ASSERT_EQ(pair->sender.n_output_bytes, 0);
        ASSERT_EQ(pair->sender.n_output_fds, 0);
        ASSERT_EQ(count_fds(getpid()), n_open);
}

TEST(flush_stops_at_its_allowance_of_descriptors) {
        struct pair *pair = open_pair();

        stream_queue(&pair->sender, make_packet(1, 0, 1));
        stream_queue(&pair->sender, make_packet(2, 0, 0));
        stream_queue(&pair->sender, make_packet(3, 0, 1));
        ASSERT_EQ(stream_flush(&pair->sender, 0), 0);
        ASSERT_EQ(stream_fill(&pair->receiver), 0);
        ASSERT_EQ(stream_flush(&pair->sender, 1), 1);
        ASSERT_EQ(pair->sender.n_output_bytes, PACKET_HEADER_SIZE);
        ASSERT_EQ(pair->sender.n_output_fds, 1);
}

TEST(unwanted_descriptors_are_closed) {
        struct pair *pair = open_pair();
        size_t n_open = count_fds(getpid());

        pair->receiver.accepts_fds = false;
        stream_queue(&pair->sender, make_packet(1, 3, PACKET_FDS_MAX));
        transfer(pair);
        ASSERT_EQ(count_fds(getpid()), n_open);
        expect_packet(&pair->receiver, 1, 3, 0);
}

TEST(closing_drops_queued_and_unclaimed_descriptors) {
        size_t n_open = count_fds(getpid());
        struct pair *pair = open_pair();

        stream_queue(&pair->sender, make_packet(1, 3, 2));
        transfer(pair);
        stream_queue(&pair->sender, make_packet(2, 3, 2));
        close_pair(pair);
        ASSERT_EQ(count_fds(getpid()), n_open);
}

TEST(descriptors_without_room_are_reported_lost) {
        struct pair *pair = open_pair();
        struct received received;
        struct rlimit limit;

        stream_queue(&pair->sender, make_packet(1, 3, 1));
        ASSERT_EQ(stream_flush(&pair->sender, 1), 1);
        ASSERT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
        ASSERT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }));
        ASSERT_EQ(stream_fill(&pair->receiver), 1);
        ASSERT_SYS(setrlimit(RLIMIT_NOFILE, &limit));

        ASSERT_EQ(stream_next(&pair->receiver, &received), 1);
        ck_assert(received.fds.lost);
        ASSERT_EQ(packet_fds_take(&received.fds, 0), -1);
}

TEST(claimed_length_takes_no_memory, .n_loops = 2) {
        uint8_t header[] = { 5, 0, 0, 0, (uint8_t)_i, 0, 0x10, 0 }; /* 1 MiB, and a byte more */
        struct pair *pair = open_pair();
        struct received received;

        ASSERT_EQ(write(pair->sender.fd, header, sizeof(header)), sizeof(header));
        ASSERT_EQ(stream_fill(&pair->receiver), 1);
        ASSERT_EQ(stream_next(&pair->receiver, &received), _i == 0 ? 0 : -EMSGSIZE);
        ASSERT_EQ(received.header.tag, 5);
        ck_assert_uint_lt(pair->receiver.input_capacity, 64 * KIB);
}

TEST(hang_up_is_an_error_and_no_signal) {
        struct pair *pair = open_pair();

        stream_deinit(&pair->receiver);
        stream_queue(&pair->sender, make_packet(1, 3, 0));
        ASSERT_EQ(stream_flush(&pair->sender, 0), -EPIPE);
        ASSERT_EQ(stream_fill(&pair->sender), -ECONNRESET);
}
