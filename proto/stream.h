/* SPDX-License-Identifier: MIT */

/*
 * Packets over a non-blocking Unix stream socket.
 *
 * A packet with descriptors is sent by a sendmsg() of its own. The kernel ends a read after such a
 * message, so descriptors always belong to the packet that holds the last byte read with them.
 */

#pragma once

#include <sys/types.h>

#include "proto/packet.h"

struct stream {
        int fd;
        bool accepts_fds; /* otherwise the kernel closes them */

        uint8_t *input;
        size_t input_start, input_end, input_capacity;
        /* At most the unfinished packet and the last one read can have descriptors. */
        struct stream_fds {
                struct packet_fds fds;
                size_t end; /* of the read that brought them; 0 if unused */
        } input_fds[2];

        struct list output;
        size_t n_output_bytes;
        size_t n_output_fds;
};

/* Takes over @fd, which may be -1. */
void stream_init(struct stream *stream, int fd, bool accepts_fds);
/* Closes the socket and drops what is queued. The stream can be initialized again. */
void stream_deinit(struct stream *stream);

/* Reads once; call it only when stream_peek() gives 0. Returns 1, 0 if there is nothing to read,
 * or -ECONNRESET at the end. Payloads handed out before are invalid afterwards. */
int stream_fill(struct stream *stream);
/* Returns 1 with the next whole packet but not its descriptors, 0 if there is none, or -EMSGSIZE
 * with only the header if the length is impossible, after which the stream cannot be followed. */
int stream_peek(const struct stream *stream, struct received *ret);
/* Likewise, but consumes the packet and hands over its descriptors. */
int stream_next(struct stream *stream, struct received *ret);
/* Gives back an input buffer that a long packet enlarged. Invalidates payloads. */
void stream_shrink(struct stream *stream);

/* As send(), past the queue, which must be empty unless these are its first bytes. */
ssize_t stream_send_now(struct stream *stream, const void *bytes, size_t size);
/* Takes over a sealed packet. */
void stream_queue(struct stream *stream, struct packet *packet);
/* Writes what the socket takes, stopping at a packet with descriptors once @max_fds have gone out.
 * Returns how many did. */
int stream_flush(struct stream *stream, size_t max_fds);

/* Whether a failure was the kernel or this process being short of something for the moment. */
static inline bool stream_error_passes(int code) {
        return code == -ENOMEM || code == -ENOBUFS || code == -ETOOMANYREFS;
}

/* Tries once to send @packet on a socket that is about to be closed, and frees it. */
void stream_send_last(int fd, struct packet *packet);

static inline bool stream_has_output(const struct stream *stream) {
        return !list_is_empty(&stream->output);
}

/* Whether any byte has been read and not consumed. */
static inline bool stream_has_input(const struct stream *stream) {
        return stream->input_start < stream->input_end;
}
