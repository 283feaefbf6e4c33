/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * Passing frames between processes. shmd, iceoryx and the bare shared words do the same works, and
 * each of their workers defines the ports for them. A frame has work_size bytes, of which the first
 * eight are written and read.
 */

#include <stdbool.h>

#include "bench/workers/stopwatch.h"

/* How many frames a stream's sender may be ahead. It is iceoryx's default, and its most. */
#define STREAM_DEPTH 256

enum port_use {
        PORT_WAITS, /* in the system's default way */
        PORT_POLLS,
        PORT_STREAMS, /* it waits, and loses none of up to STREAM_DEPTH frames */
};

struct port;

/* Ports last as long as the process. A receiver may be opened before its sender. */
struct port *port_open_sender(const char *topic, enum port_use use);
struct port *port_open_receiver(const char *topic, enum port_use use);
/* No word is the same as the one before. */
void port_send(struct port *port, uint64_t word);
/* Takes a frame, reads its word and releases it. */
uint64_t port_receive(struct port *port);

/* Ends with an entry that has no name. */
extern const struct work frame_works[];
