/* SPDX-License-Identifier: MIT */
#include <poll.h>

#include "base/socket.h"
#include "tests/support/asserts.h"
#include "tests/support/raw.h"

struct raw *raw_open(const char *address) {
        struct raw *raw = test_alloc(sizeof(*raw));
        struct socket_address parsed;
        struct error error;
        int fd;

        ASSERT(socket_address_parse(address, &parsed, &error) == 0, "%s", error.text);
        WAIT_UNTIL((fd = socket_connect(&parsed)) != -EAGAIN);
        ASSERT(fd >= 0, "cannot connect to %s: %s", address, errno_name(fd));
        stream_init(&raw->stream, fd, true);
        raw->lifeline = -1;
        return raw;
}

void raw_close(struct raw *raw) {
        received_deinit(&raw->reply);
        stream_deinit(&raw->stream);
        closep(&raw->lifeline);
}

static struct packet *new_packet(uint16_t type, uint16_t tag) {
        struct packet *packet = packet_new(type, tag);

        ASSERT(packet, "out of memory");
        return packet;
}

struct packet *raw_request(struct raw *raw, uint16_t type, uint16_t tag) {
        struct packet *packet = new_packet(type, tag);

        raw->sequence++;
        wire_put(&packet->wire, msg_request, .sequence = raw->sequence,
                 .n_notices = raw->n_notices);
        return packet;
}

struct packet *raw_notice(struct raw *raw, uint16_t type) {
        struct packet *packet = new_packet(type, 0);

        raw->n_notices++;
        wire_put(&packet->wire, msg_number, .value = raw->n_notices);
        return packet;
}

static bool send_all(int fd, const uint8_t *bytes, size_t size) {
        while (size > 0) {
                ssize_t n = send(fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);

                if (n >= 0) {
                        bytes += n;
                        size -= (size_t)n;
                } else if (errno == EAGAIN) {
                        wait_for_fd(fd, POLLOUT);
                } else {
                        return false;
                }
        }
        return true;
}

bool raw_send_bytes(struct raw *raw, const void *bytes, size_t size) {
        return send_all(raw->stream.fd, bytes, size);
}

bool raw_send_notice(struct raw *raw, struct packet *packet) {
        CLEANUP(packet_freep) struct packet *notice = packet;

        ASSERT_EQ(packet_seal(notice), 0);
        return send_all(raw->lifeline, notice->wire.data, notice->wire.position);
}

bool raw_send(struct raw *raw, struct packet *packet) {
        ASSERT_EQ(packet_seal(packet), 0);
        stream_queue(&raw->stream, packet);
        while (stream_flush(&raw->stream, SIZE_MAX) >= 0) {
                if (!stream_has_output(&raw->stream))
                        return true;
                wait_for_fd(raw->stream.fd, POLLOUT);
        }
        return false;
}

bool raw_receive(struct raw *raw) {
        int r;

        received_deinit(&raw->reply);
        while ((r = stream_next(&raw->stream, &raw->reply)) == 0) {
                wait_for_fd(raw->stream.fd, POLLIN);
                if (stream_fill(&raw->stream) < 0)
                        return false;
        }
        ASSERT_EQ(r, 1);
        return true;
}

/* A refusal can be waiting although the daemon has hung up, so a failure to send is no end yet. */
static bool exchange(struct raw *raw, struct packet *request) {
        struct wire start = wire_reader(request->wire.data, PACKET_HEADER_SIZE);
        struct packet_header header;

        packet_header_fields(&start, &header);
        raw_send(raw, request);
        if (!raw_receive(raw))
                return false;
        ASSERT_EQ(raw->reply.header.type, header.type);
        ASSERT_EQ(raw->reply.header.tag, header.tag);
        return true;
}

static int read_result(struct raw *raw) {
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_result, &raw->result), 0);
        return raw->result.code;
}

int raw_call(struct raw *raw, struct packet *request) {
        return exchange(raw, request) ? read_result(raw) : -ECONNRESET;
}

int raw_hello(struct raw *raw, struct msg_versions versions, struct msg_hello hello) {
        struct packet *packet = new_packet(PACKET_HELLO, 0);

        msg_versions_fields(&packet->wire, &versions);
        wire_record(&packet->wire, msg_hello, &hello);
        if (!exchange(raw, packet))
                return -ECONNRESET;
        msg_versions_fields(&raw->reply.payload, &versions);
        ASSERT_EQ(versions.magic, PROTO_MAGIC);
        if (read_result(raw) < 0)
                return raw->result.code;
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_welcome, &raw->welcome), 0);
        if (raw->reply.fds.n_fds > 0)
                raw->lifeline = packet_fds_take(&raw->reply.fds, 0);
        return 0;
}

struct raw *raw_connect(const char *address) {
        struct raw *raw = raw_open(address);

        ASSERT_EQ(raw_hello(raw, RAW_VERSIONS, (struct msg_hello){ .name = "raw" }), 0);
        return raw;
}
