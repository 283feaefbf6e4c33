/* SPDX-License-Identifier: MIT */

/* Makes and queues the keeper's replies and events. */

#include "daemon/keeper/link.h"
#include "base/clock.h"

void link_close(struct link *link) {
        link->source = sd_event_source_disable_unref(link->source);
        stream_deinit(&link->stream);
        link->generation++;
        link->phase = LINK_GREETING;
        link->broken = false;
}

static struct packet *start_packet(struct link *link, uint16_t type, uint16_t tag) {
        if (link->stream.fd < 0 || link->phase == LINK_GREETING)
                return NULL;
        return packet_new_waiting(type, tag, LINK_PAYLOAD_MAX);
}

struct packet *link_event(struct link *link, uint16_t type) {
        return start_packet(link, type, 0);
}

struct packet *link_reply(struct link *link, const struct ticket *ticket, int code,
                          const struct error *error) {
        struct packet *packet;

        if (ticket->generation != link->generation)
                return NULL;
        packet = start_packet(link, ticket->type, ticket->tag);
        if (packet) {
                wire_put(&packet->wire, msg_number, ticket->serial);
                wire_put(&packet->wire, msg_result, code < 0 ? code : 0,
                         code < 0 ? error->text : NULL);
        }
        return packet;
}

/* A front end that would miss a packet is dropped instead, and starts again from the state. */
void link_send(struct link *link, struct packet *packet) {
        if (packet && packet_seal(packet) < 0) {
                link->broken = true;
                packet = packet_free(packet);
        }
        if (packet)
                stream_queue(&link->stream, packet);
}
