/* SPDX-License-Identifier: MIT */

/* shmd's ports for frames.h: the ends of channels. */

#include "bench/workers/frames.h"
#include "bench/workers/shmd.h"

struct port {
        shmc_channel *channel;
        uint64_t wait_usec;
};

static struct port *port_open(const char *topic, enum port_use use,
                              const struct shmc_channel_options *options) {
        struct port *port = array_new(1, sizeof(*port));

        if (!connection)
                connect_to_daemon();
        must(shmc_channel_open(connection, topic, options, &port->channel));
        port->wait_usec = use == PORT_POLLS ? 0 : SHMC_FOREVER;
        return port;
}

struct port *port_open_sender(const char *topic, enum port_use use) {
        return port_open(topic, use,
                         SHMC_OPTIONS(channel, .flags = SHMC_SEND, .slot_size = work_size,
                                      .n_slots = use == PORT_STREAMS ? STREAM_DEPTH : 0));
}

struct port *port_open_receiver(const char *topic, enum port_use use) {
        return port_open(topic, use, SHMC_OPTIONS(channel, .wait_usec = SHMC_FOREVER));
}

void port_send(struct port *port, uint64_t word) {
        struct shmc_frame *frame;

        must(shmc_channel_acquire(port->channel, SHMC_FOREVER, &frame));
        *(uint64_t *)frame->address = word;
        must(shmc_frame_send(frame));
}

uint64_t port_receive(struct port *port) {
        struct shmc_frame *frame;
        uint64_t word;
        int r;

        do
                r = shmc_channel_receive(port->channel, port->wait_usec, &frame);
        while (r == -EAGAIN);
        must(r);
        word = *(const uint64_t *)frame->address;
        shmc_frame_release(frame);
        return word;
}
