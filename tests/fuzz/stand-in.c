/* SPDX-License-Identifier: MIT */
#include <sys/mman.h>
#include <sys/socket.h>

#include "daemon/keeper/protocol.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stand-in.h"

/* A segment or a client. */
struct kept {
        struct tree_node node;
        int fd;        /* a host segment's memory, or a lifeline */
        int second_fd; /* a client's */
        struct keeper_canary canary;
};

static struct kept *keep(struct tree *tree, uint64_t id, int fd) {
        struct kept *kept = malloc(sizeof(*kept));

        REQUIRE(kept && !tree_find(tree, id));
        *kept = (struct kept){ .node.key = id, .fd = fd, .second_fd = -1 };
        tree_insert(tree, &kept->node);
        return kept;
}

static void forget(struct tree *tree, struct kept *kept) {
        if (!kept)
                return;
        tree_remove(tree, &kept->node);
        closep(&kept->fd);
        closep(&kept->second_fd);
        free(kept);
}

void stand_in_init(struct stand_in *keeper) {
        *keeper = (struct stand_in){ .state_fd = -1, .second_card = PROTO_DEVICE_OPENING };
        stream_init(&keeper->stream, -1, true);
}

void stand_in_deinit(struct stand_in *keeper) {
        TREE_FOREACH (struct kept, kept, &keeper->segments)
                forget(&keeper->segments, kept);
        TREE_FOREACH (struct kept, kept, &keeper->clients)
                forget(&keeper->clients, kept);
        stream_deinit(&keeper->stream);
        closep(&keeper->state_fd);
}

int stand_in_segment_fd(struct stand_in *keeper, uint64_t id) {
        struct kept *segment = TREE_FIND(&keeper->segments, id, struct kept);

        return segment ? segment->fd : -1;
}

void stand_in_assume_segment(struct stand_in *keeper, uint64_t id) {
        if (!tree_find(&keeper->segments, id))
                keep(&keeper->segments, id, -1);
}

static struct packet *start(uint16_t type, uint16_t tag) {
        struct packet *packet = packet_new(type, tag);

        REQUIRE(packet);
        return packet;
}

static void queue(struct stand_in *keeper, struct packet *packet, int fd) {
        REQUIRE((fd < 0 || packet_add_fd(packet, fd) == 0) && packet_seal(packet) == 0);
        stream_queue(&keeper->stream, packet);
}

static void announce_device(struct stand_in *keeper, const char *name, uint32_t state) {
        struct keeper_device device = { .name = name, .state = state, .problem = "it is broken" };
        struct packet *packet = start(KEEPER_DEVICE, 0);

        device.info =
                (struct hal_device_info){ .total = 256 * MIB,
                                          .granularity = page_size(),
                                          .alignment = 64,
                                          .features = HAL_GUARDS_FAULT | HAL_KEEPS_ADDRESSES };
        if (strcmp(name, "host") == 0) {
                device.info.features |= HAL_ENFORCES_READ_ONLY | HAL_CPU_ADDRESSABLE;
        } else {
                device.info.granularity = 2 * MIB;
                device.info.alignment = 512;
                device.info.features |= HAL_FABRIC | HAL_ADMITS_PROCESSES | HAL_MAPPINGS_PIN;
                device.node = (struct keeper_node){ true, 0, 100, 0660, "/dev/card" };
        }
        wire_record(&packet->wire, keeper_device, &device);
        queue(keeper, packet, -1);
}

static void announce_first_card(struct stand_in *keeper) {
        announce_device(keeper, "ascend:0",
                        keeper->is_drained ? PROTO_DEVICE_DRAINING : PROTO_DEVICE_READY);
}

void stand_in_finish_opening(struct stand_in *keeper, bool succeeds) {
        if (keeper->second_card != PROTO_DEVICE_OPENING)
                return;
        keeper->second_card = succeeds ? PROTO_DEVICE_READY : PROTO_DEVICE_FAILED;
        announce_device(keeper, "ascend:1", keeper->second_card);
}

int stand_in_attach(struct stand_in *keeper) {
        struct packet *packet;
        int pair[2];

        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) == 0);
        stream_deinit(&keeper->stream);
        stream_init(&keeper->stream, pair[0], true);

        queue(keeper, proto_greeting(KEEPER_MAGIC, KEEPER_VERSION, 0, NULL), keeper->state_fd);
        announce_device(keeper, "host", PROTO_DEVICE_READY);
        announce_first_card(keeper);
        announce_device(keeper, "ascend:1", keeper->second_card);
        for (size_t i = 0; i < HAL_N_KINDS; i++) {
                packet = start(KEEPER_KIND, 0);
                wire_put(&packet->wire, keeper_kind, .name = hal_kind_name(i));
                queue(keeper, packet, -1);
        }

        packet = start(KEEPER_SEGMENTS, 0);
        TREE_FOREACH (struct kept, segment, &keeper->segments)
                wire_put(&packet->wire, keeper_segment, .segment = segment->node.key);
        queue(keeper, packet, -1);
        TREE_FOREACH (struct kept, client, &keeper->clients) {
                packet = start(KEEPER_CLIENT, 0);
                wire_put(&packet->wire, msg_number, client->node.key);
                REQUIRE(packet_add_fd(packet, client->fd) == 0);
                queue(keeper, packet, client->second_fd);
        }
        packet = start(KEEPER_READY, 0);
        wire_put(&packet->wire, keeper_ready, .version = "stand-in");
        queue(keeper, packet, -1);

        REQUIRE(stream_flush(&keeper->stream, SIZE_MAX) >= 0 &&
                !stream_has_output(&keeper->stream));
        return pair[1];
}

/* Returns the descriptor that goes with it. */
static int put_handle(struct wire *out, const struct kept *segment, bool present) {
        int fd = present ? segment->fd : -1;

        wire_put(out, keeper_handle, .present = present, .has_fd = fd >= 0,
                 .handle = { .size = fd >= 0 ? 0 : 16 });
        return fd;
}

static int create(struct stand_in *keeper, struct wire *in, struct wire *out) {
        struct keeper_create request;
        struct kept *segment;
        int fd;

        REQUIRE(wire_record(in, keeper_create, &request) == 0 && request.size > 0);
        REQUIRE(range_within(request.canary.offset, request.canary.size, request.size));
        segment = keep(&keeper->segments, request.segment, -1);
        segment->canary = request.canary;
        if (strcmp(request.device, "host") == 0) {
                segment->fd = memfd_create("stand-in", MFD_CLOEXEC);
                REQUIRE(ftruncate(segment->fd, (off_t)request.size) == 0);
        }
        fd = put_handle(out, segment, request.wants_handle && segment->fd >= 0);
        put_handle(out, segment, request.fabric);
        return fd;
}

static void switch_card(struct stand_in *keeper, struct wire *in) {
        struct keeper_switch request;

        REQUIRE(wire_record(in, keeper_switch, &request) == 0);
        if (request.by_configuration || strcmp(request.device, "ascend:0") != 0)
                return;
        keeper->is_drained = !request.is_on;
        announce_first_card(keeper);
}

/* Every request but a query or a switch starts with an id. Returns the descriptor for the reply. */
static int carry_out(struct stand_in *keeper, struct received *packet, struct wire *out) {
        struct wire first = packet->payload;
        struct msg_number id;
        struct kept *segment;

        wire_record(&first, msg_number, &id);
        segment = TREE_FIND(&keeper->segments, id.value, struct kept);

        switch (packet->header.type) {
        case KEEPER_STORE_STATE:
                closep(&keeper->state_fd);
                keeper->state_fd = packet_fds_take(&packet->fds, 0);
                break;
        case KEEPER_ADD_CLIENT:
                forget(&keeper->clients, TREE_FIND(&keeper->clients, id.value, struct kept));
                keep(&keeper->clients, id.value, packet_fds_take(&packet->fds, 1))->second_fd =
                        packet_fds_take(&packet->fds, 2);
                break;
        case KEEPER_REMOVE_CLIENT:
                forget(&keeper->clients, TREE_FIND(&keeper->clients, id.value, struct kept));
                break;
        case KEEPER_SWITCH:
                switch_card(keeper, &packet->payload);
                break;
        case KEEPER_CREATE:
                return create(keeper, &packet->payload, out);
        case KEEPER_SHARE:
                REQUIRE(segment);
                return put_handle(out, segment, true);
        case KEEPER_QUERY:
                wire_put(out, msg_number, MIB);
                break;
        case KEEPER_CHECK:
        case KEEPER_DESTROY:
                wire_put(out, keeper_damage,
                         .n_bytes = segment && segment->canary.seed && keeper->damages_canaries);
                if (packet->header.type == KEEPER_DESTROY)
                        forget(&keeper->segments, segment);
                break;
        default:
                REQUIRE(segment);
        }
        return -1;
}

static void answer(struct stand_in *keeper, struct received *packet) {
        struct packet *reply = start(packet->header.type, packet->header.tag);
        struct msg_number serial;
        int code = 0;

        if (PACKET_FAMILY(packet->header.type) == PACKET_FAMILY(KEEPER_CREATE)) {
                code = keeper->next_failure;
                keeper->next_failure = 0;
        }
        REQUIRE(wire_record(&packet->payload, msg_number, &serial) == 0);
        wire_record(&reply->wire, msg_number, &serial);
        wire_put(&reply->wire, msg_result, code, code < 0 ? "the driver failed" : NULL);
        queue(keeper, reply, code < 0 ? -1 : carry_out(keeper, packet, &reply->wire));
}

bool stand_in_serve(struct stand_in *keeper) {
        bool had_output = stream_has_output(&keeper->stream);
        bool has_input = !keeper->stalled && stream_fill(&keeper->stream) > 0;
        struct received packet;

        while (has_input && stream_next(&keeper->stream, &packet) > 0) {
                if (packet.header.type != KEEPER_HELLO)
                        answer(keeper, &packet);
                received_deinit(&packet);
        }
        stream_flush(&keeper->stream, SIZE_MAX);
        return has_input || had_output;
}
