/* SPDX-License-Identifier: MIT */

/* The keeper's connection to its front end, and the packets that it sends there. */

#pragma once

#include <systemd/sd-event.h>

#include "base/clock.h"
#include "daemon/keeper/protocol.h"
#include "proto/stream.h"

#define LINK_PAYLOAD_MAX (8 * KIB)
/* After this process or the kernel was short of memory. */
#define LINK_RETRY_USEC (10 * USEC_PER_MSEC)

struct link {
        struct stream stream; /* its fd is -1 if there is no front end */
        sd_event_source *source;
        uint64_t generation; /* counts front ends, so that none gets another's replies */
        enum {
                LINK_GREETING,
                LINK_SENDING_INVENTORY,
                LINK_ATTACHED
        } phase;
        bool broken; /* a packet could not be made */
};

/* Identifies a request until it is answered. */
struct ticket {
        uint64_t generation, serial;
        uint32_t uid;
        uint16_t type, tag;
};

/* Waits for memory if it must: a lost packet would cost far more than a pause. */
static inline struct packet *packet_new_waiting(uint16_t type, uint16_t tag, size_t room) {
        struct packet *packet = NULL;

        while (!(packet = packet ?: packet_new(type, tag)) || !wire_reserve(&packet->wire, room))
                usleep(LINK_RETRY_USEC);
        return packet;
}

void link_close(struct link *link);
/* Both return a packet with room for LINK_PAYLOAD_MAX, or NULL if there is nobody to tell. */
struct packet *link_event(struct link *link, uint16_t type);
struct packet *link_reply(struct link *link, const struct ticket *ticket, int code,
                          const struct error *error);
/* Takes over @packet, which may be NULL. */
void link_send(struct link *link, struct packet *packet);
