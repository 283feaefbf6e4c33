/* SPDX-License-Identifier: MIT */

/* Reads and writes packets, with their descriptors, on a non-blocking socket. */

#include <string.h>
#include <sys/socket.h>

#include "proto/stream.h"

#define INPUT_MIN (4 * KIB)
#define PACKETS_PER_WRITE 64

union control {
        struct cmsghdr header;
        uint8_t bytes[CMSG_SPACE(PACKET_FDS_MAX * sizeof(int))];
};

void stream_init(struct stream *stream, int fd, bool accepts_fds) {
        *stream = (struct stream){ .fd = fd, .accepts_fds = accepts_fds };
        list_init(&stream->output);
}

void stream_deinit(struct stream *stream) {
        LIST_FOREACH (struct packet, packet, &stream->output, link)
                packet_free(packet);
        for (size_t i = 0; i < ARRAY_SIZE(stream->input_fds); i++)
                packet_fds_deinit(&stream->input_fds[i].fds);
        free(stream->input);
        closep(&stream->fd);
        stream_init(stream, -1, stream->accepts_fds);
}

/* Moves the unfinished packet to the front. The buffer grows with the bytes that really arrive, not
 * with the length that a header claims. */
static int make_room(struct stream *stream) {
        size_t start = stream->input_start, capacity;
        uint8_t *input;

        if (start > 0) {
                if (start < stream->input_end)
                        memmove(stream->input, stream->input + start, stream->input_end - start);
                stream->input_start = 0;
                stream->input_end -= start;
                if (stream->input_fds[0].end > 0)
                        stream->input_fds[0].end -= start;
        }
        if (stream->input_end < stream->input_capacity)
                return 0;

        capacity = min_u64(max_u64(INPUT_MIN, 4 * stream->input_capacity),
                           PACKET_HEADER_SIZE + PACKET_PAYLOAD_MAX);
        input = realloc(stream->input, capacity);
        if (!input)
                return -ENOMEM;
        stream->input = input;
        stream->input_capacity = capacity;
        return 0;
}

static void keep_fds(struct stream *stream, struct msghdr *message) {
        struct packet_fds fds = { .lost = message->msg_flags & MSG_CTRUNC };
        struct stream_fds *slot = &stream->input_fds[stream->input_fds[0].end > 0];

        for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c; c = CMSG_NXTHDR(message, c)) {
                if (c->cmsg_level != SOL_SOCKET || c->cmsg_type != SCM_RIGHTS)
                        continue;
                for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= c->cmsg_len; at += sizeof(int)) {
                        int fd;

                        memcpy(&fd, CMSG_DATA(c) + at, sizeof(fd));
                        if (fds.n_fds < PACKET_FDS_MAX)
                                fds.fds[fds.n_fds++] = fd;
                        else
                                close(fd);
                }
        }
        if (fds.n_fds == 0 && !fds.lost)
                return;

        /* Only a peer that sends a packet's descriptors in pieces finds the slot taken. */
        packet_fds_deinit(&slot->fds);
        *slot = (struct stream_fds){ .fds = fds, .end = stream->input_end };
}

int stream_fill(struct stream *stream) {
        struct iovec vector;
        struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };
        union control control;
        ssize_t n;
        int r;

        r = make_room(stream);
        if (r < 0)
                return r;
        vector.iov_base = stream->input + stream->input_end;
        vector.iov_len = stream->input_capacity - stream->input_end;
        message.msg_control = &control;
        message.msg_controllen = sizeof(control);

        /* The kernel takes longer over a message header. */
        n = TEMP_FAILURE_RETRY(
                stream->accepts_fds
                        ? recvmsg(stream->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)
                        : recv(stream->fd, vector.iov_base, vector.iov_len, MSG_DONTWAIT));
        if (n < 0)
                return errno == EAGAIN ? 0 : negative_errno();
        if (n == 0)
                return -ECONNRESET;

        stream->input_end += (size_t)n;
        if (stream->accepts_fds && (message.msg_controllen > 0 || message.msg_flags & MSG_CTRUNC))
                keep_fds(stream, &message);
        return 1;
}

int stream_peek(const struct stream *stream, struct received *ret) {
        size_t available = stream->input_end - stream->input_start;
        struct wire wire;

        *ret = (struct received){};
        if (available < PACKET_HEADER_SIZE)
                return 0;

        wire = wire_reader(stream->input + stream->input_start, available);
        packet_header_fields(&wire, &ret->header);
        if (ret->header.length > PACKET_PAYLOAD_MAX)
                return -EMSGSIZE;
        if (ret->header.length > available - PACKET_HEADER_SIZE)
                return 0;
        ret->payload = wire_reader(wire.data + PACKET_HEADER_SIZE, ret->header.length);
        return 1;
}

int stream_next(struct stream *stream, struct received *ret) {
        struct stream_fds *oldest = &stream->input_fds[0];
        int r = stream_peek(stream, ret);

        if (r <= 0)
                return r;

        stream->input_start += PACKET_HEADER_SIZE + ret->header.length;
        while (oldest->end > 0 && oldest->end <= stream->input_start) {
                packet_fds_deinit(&ret->fds);
                ret->fds = oldest->fds;
                *oldest = stream->input_fds[1];
                stream->input_fds[1] = (struct stream_fds){};
        }
        return 1;
}

void stream_shrink(struct stream *stream) {
        if (stream->input_capacity > INPUT_MIN && stream->input_start == stream->input_end) {
                free(TAKE(stream->input));
                stream->input_start = stream->input_end = stream->input_capacity = 0;
        }
}

void stream_queue(struct stream *stream, struct packet *packet) {
        list_append(&stream->output, &packet->link);
        stream->n_output_bytes += packet->wire.position;
        stream->n_output_fds += packet->fds.n_fds;
}

ssize_t stream_send_now(struct stream *stream, const void *bytes, size_t size) {
        return TEMP_FAILURE_RETRY(send(stream->fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL));
}

static ssize_t send_some(struct stream *stream, const struct packet_fds *fds) {
        struct iovec vectors[PACKETS_PER_WRITE];
        struct msghdr message = { .msg_iov = vectors };
        union control control = {};

        LIST_FOREACH (struct packet, packet, &stream->output, link) {
                if (message.msg_iovlen == ARRAY_SIZE(vectors) ||
                    (message.msg_iovlen > 0 && (fds->n_fds > 0 || packet->fds.n_fds > 0)))
                        break;
                vectors[message.msg_iovlen++] =
                        (struct iovec){ .iov_base = packet->wire.data + packet->n_sent,
                                        .iov_len = packet->wire.position - packet->n_sent };
        }

        if (fds->n_fds == 0 && message.msg_iovlen == 1)
                return stream_send_now(stream, vectors[0].iov_base, vectors[0].iov_len);
        if (fds->n_fds > 0) {
                size_t size = fds->n_fds * sizeof(int);

                control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
                                                   .cmsg_level = SOL_SOCKET,
                                                   .cmsg_type = SCM_RIGHTS };
                memcpy(control.bytes + CMSG_LEN(0), fds->fds, size);
                message.msg_control = &control;
                message.msg_controllen = CMSG_SPACE(size);
        }
        return TEMP_FAILURE_RETRY(sendmsg(stream->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
}

static void drop_sent(struct stream *stream, size_t n) {
        stream->n_output_bytes -= n;
        LIST_FOREACH (struct packet, packet, &stream->output, link) {
                size_t rest = packet->wire.position - packet->n_sent;

                if (n < rest) {
                        packet->n_sent += n;
                        break;
                }
                n -= rest;
                packet_free(packet);
        }
}

int stream_flush(struct stream *stream, size_t max_fds) {
        struct packet *first;
        size_t n_fds = 0;

        while ((first = LIST_FIRST(&stream->output, struct packet, link))) {
                ssize_t n;

                if (first->fds.n_fds > 0 && n_fds >= max_fds)
                        break;
                n = send_some(stream, &first->fds);
                /* Another failure will come again, after the count has been told. */
                if (n < 0 && (errno == EAGAIN || n_fds > 0))
                        break;
                if (n < 0)
                        return negative_errno();

                n_fds += first->fds.n_fds;
                stream->n_output_fds -= first->fds.n_fds;
                packet_drop_fds(first);
                drop_sent(stream, (size_t)n);
        }
        return (int)n_fds;
}

void stream_send_last(int fd, struct packet *packet) {
        if (packet && packet_seal(packet) >= 0)
                send(fd, packet->wire.data, packet->wire.position, MSG_DONTWAIT | MSG_NOSIGNAL);
        packet_free(packet);
}
