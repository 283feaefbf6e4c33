/* SPDX-License-Identifier: MIT */

/* A keeper outlives upgrades, so version 1 of its protocol may grow but never change. */

#include "daemon/keeper/work.h"
#include "tests/survival/golden.h"
#include "tests/survival/rig.h"

/* One function both writes and reads a record, so this pins both directions. */
#define ASSERT_RECORD(name, golden, ...)                             \
        do {                                                         \
                CLEANUP(wire_deinit) struct wire wire = WIRE_WRITER; \
                ASSERT_EQ(wire_put(&wire, name, __VA_ARGS__), 0);    \
                assert_bytes(&wire, golden);                         \
        } while (0)

TEST(requests_keep_their_bytes) {
        ASSERT_RECORD(keeper_request, "0c000000 0200000000000000 03000000", .serial = 2, .uid = 3);
        ASSERT_RECORD(keeper_create,
                      "40000000 0200000000000000 0300000000000000 01006100 01 00 01 "
                      "18000000 0400000000000000 0500000000000000 0600000000000000 "
                      "01 07000000 0800000000000000",
                      .segment = 2, .size = 3, .device = "a", .wants_handle = true, .fabric = false,
                      .canary = { .seed = 4, .offset = 5, .size = 6 }, .sealable = true,
                      .backed = true, .uid = 7, .spare = 8);
        ASSERT_RECORD(keeper_share, "11000000 0200000000000000 0300000000000000 01", .segment = 2,
                      .client = 3, .writable = true);
        ASSERT_RECORD(keeper_range, "18000000 0100000000000000 0200000000000000 0300000000000000",
                      .segment = 1, .offset = 2, .size = 3);
}

TEST(replies_and_events_keep_their_bytes) {
        ASSERT_RECORD(keeper_handle, "08000000 01 00 02000000 0708", .present = true,
                      .has_fd = false, .handle = { .size = 2, .bytes = { 7, 8 } });
        ASSERT_RECORD(keeper_damage, "18000000 0100000000000000 0200000000000000 0300000000000000",
                      .n_bytes = 1, .first = 2, .last = 3);
        ASSERT_RECORD(keeper_device,
                      "83000000 01006100 02000000 01006200 0300000000000000 0400000000000000 "
                      "0500000000000000 0600000000000000 0700000000000000 01006300 01006400 "
                      "01006500 11000000 01 08000000 09000000 0a000000 01006600 01006700 "
                      "0b00000000000000 0c000000 01 00 0d00000000000000 0e00000000000000 01006800 "
                      "0f00000000000000",
                      .name = "a", .state = PROTO_DEVICE_FAILED, .problem = "b",
                      .info = { .total = 3,
                                .granularity = 4,
                                .alignment = 5,
                                .features = 6,
                                .server = 7,
                                .model = "c",
                                .driver = "d",
                                .route = "e",
                                .identity = "g",
                                .memory_limit = 11 },
                      .node = { .exists = true, .uid = 8, .gid = 9, .mode = 10, .path = "f" },
                      .driver_pid = 12, .driver_is_old = true, .n_restarts = 13, .lost_up_to = 14,
                      .loss = "h", .free = 15);
        ASSERT_RECORD(keeper_device,
                      "84000000 000000 00000000 000000 0000000000000000 0000000000000000 "
                      "0000000000000000 0000000000000000 0000000000000000 000000 000000 "
                      "000000 11000000 01 00000000 00000000 00000000 01006100 000000 "
                      "0000000000000000 00000000 00 00 0000000000000000 0000000000000000 000000 "
                      "0200000000000000 0300000000000000",
                      .node = { .exists = true, .path = "a" }, .free = 2, .node_number = 3);
        ASSERT_RECORD(keeper_ready, "15000000 0200000000000000 0300000000000000 01006100 01", 2, 3,
                      "a", true);
        ASSERT_RECORD(keeper_switch, "06000000 01006100 00 01", "a", .is_on = true);
        ASSERT_RECORD(keeper_kind, "10000000 01006100 08000000 feffffff 01006200", .name = "a",
                      .result = { .code = -2, .text = "b" });
        ASSERT_RECORD(keeper_segment, "09000000 0200000000000000 01", .segment = 2, .busy = true);
}

/* A driver process outlives upgrades too. */
TEST(work_keeps_its_bytes) {
        ASSERT_RECORD(work,
                      "8c000000 0d000000 02000000 01006100 01006200 000000 000000 000000 000000 "
                      "000000 000000 000000 0300000000000000 0400000000000000 0500000000000000 "
                      "18000000 0600000000000000 0000000000000000 0000000000000000 "
                      "0700000000000000 0800000000000000 0900000000000000 0a000000 01 00 01 00 01 "
                      "0b00000000000000 00 01 0c00000000000000",
                      .type = WORK_DESTROY, .number = 2, .identity = "a",
                      .settings.values = { "b" }, .device = 3, .segment = 4, .segment_size = 5,
                      .canary.seed = 6, .offset = 7, .size = 8, .spare = 9, .peer = { 10, true },
                      .fabric = true, .in_use = true, .staging = 11, .is_last = true, .place = 12);
        ASSERT_RECORD(work_outcome,
                      "f0000000 feffffff 01006100 01 0300000000000000 0400000000000000 "
                      "0500000000000000 06000000 01 00 00000000 06000000 00 00 00000000 "
                      "18000000 0600000000000000 0000000000000000 0000000000000000 7b000000 "
                      "000000 00000000 000000 0700000000000000 0000000000000000 "
                      "0000000000000000 0000000000000000 0000000000000000 000000 000000 000000 "
                      "10000000 00 00000000 00000000 00000000 000000 000000 0000000000000000 "
                      "00000000 00 00 0000000000000000 0000000000000000 000000 0000000000000000 "
                      "01006200 01000000 08000000 0900000000000000 01006300 0a00000000000000",
                      .error = { .code = -2, .text = "a" }, .is_fatal = true, .made = 3, .size = 4,
                      .staging = 5, .handle.present = true, .damage.n_bytes = 6,
                      .info = { .total = 7, .node = "b" }, .n_cards = 1,
                      .cards = &(struct hal_card){ 8, 9, "c" }, .place = 10);
        ASSERT_RECORD(keeper_copy, "19000000 0100000000000000 0200000000000000 0300000000000000 01",
                      1, 2, 3, true);
}

TEST(records_of_the_first_release_are_read_without_their_newer_fields) {
        CLEANUP(wire_deinit) struct wire create = WIRE_WRITER, device = WIRE_WRITER;
        struct keeper_create request = {};
        struct keeper_device event = {};
        struct wire in;

        wire_put(&create, keeper_create, .device = "a", .canary.size = 6, .backed = true);
        create.data[0] = 0x33;
        in = wire_reader(create.data, 4 + 0x33);
        ASSERT_EQ(wire_record(&in, keeper_create, &request), 0);
        ASSERT(request.canary.size == 6 && !request.backed, "the request was misread");

        wire_put(&device, keeper_device, .info = { .identity = "g", .memory_limit = 11 });
        device.data[0] -= 41;
        in = wire_reader(device.data, device.position - 41);
        ASSERT_EQ(wire_record(&in, keeper_device, &event), 0);
        ASSERT(*event.info.identity == 'g' && event.info.memory_limit == 0, "it was misread");
}

TEST(packets_and_constants_keep_their_numbers) {
        static const uint64_t pairs[][2] = {
                { KEEPER_MAGIC, 0x6b6d6873 },
                { KEEPER_HELLO, 0x0000 },
                { KEEPER_STORE_STATE, 0x8000 },
                { KEEPER_ADD_CLIENT, 0x8001 },
                { KEEPER_REMOVE_CLIENT, 0x8002 },
                { KEEPER_SWITCH, 0x8003 },
                { KEEPER_CREATE, 0x8400 },
                { KEEPER_SHARE, 0x8401 },
                { KEEPER_CLEAR, 0x8402 },
                { KEEPER_CHECK, 0x8403 },
                { KEEPER_DESTROY, 0x8404 },
                { KEEPER_QUERY, 0x8405 },
                { KEEPER_SEAL, 0x8406 },
                { KEEPER_DEVICE, 0x8800 },
                { KEEPER_KIND, 0x8801 },
                { KEEPER_SEGMENTS, 0x8802 },
                { KEEPER_CLIENT, 0x8803 },
                { KEEPER_READY, 0x8804 },
                { PROTO_DEVICE_OPENING, 0 },
                { PROTO_DEVICE_READY, 1 },
                { HAL_ENFORCES_READ_ONLY, 1 },
                { HAL_GUARDS_FAULT, 2 },
                { HAL_KEEPS_ADDRESSES, 4 },
                { HAL_FABRIC, 8 },
                { HAL_ADMITS_PROCESSES, 16 },
                { HAL_MAPPINGS_PIN, 32 },
                { HAL_CPU_ADDRESSABLE, 64 },
                { HAL_MAPS_READ_ONLY, 128 },
                { KEEPER_COPY, 0x8407 },
                { PROTO_DEVICE_DRAINING, 3 },
                { PROTO_DEVICE_OFF, 4 },
                { WORK_START, 0 },
                { WORK_CONNECT, 1 },
                { WORK_ENUMERATE, 2 },
                { WORK_OPEN, 3 },
                { WORK_CLOSE, 4 },
                { WORK_PROBE, 5 },
                { WORK_QUERY, 6 },
                { WORK_CREATE, 7 },
                { WORK_BACK, 8 },
                { WORK_SHARE, 9 },
                { WORK_CLEAR, 10 },
                { WORK_CHECK, 11 },
                { WORK_SEAL, 12 },
                { WORK_COPY, 14 },
                { WORK_COUNT, 15 },
        };

        for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
                ASSERT_EQ(pairs[i][0], pairs[i][1]);
}

/* Sends a greeting for a range of versions, and leaves the answer in raw->reply. */
static struct raw *greet(const struct daemon *d, uint8_t oldest, uint8_t newest) {
        const uint8_t hello[20] = { [4] = 12, [8] = 's', 'h', 'm', 'k', oldest, [16] = newest };
        struct raw *raw = raw_open(d->keeper_socket);

        ASSERT(raw_send_bytes(raw, hello, sizeof(hello)) && raw_receive(raw), "it has hung up");
        return raw;
}

TEST(later_front_end_is_welcome_if_it_speaks_version_1) {
        struct daemon *d = daemon_for_device(0, "");
        struct msg_versions versions;
        struct error error;
        struct raw *raw;

        ASSERT_EQ(try_start_keeper(d), 0);
        raw = greet(d, 200, 201);
        msg_versions_fields(&raw->reply.payload, &versions);
        ASSERT_EQ(proto_read_result(&raw->reply.payload, &error), -EPROTONOSUPPORT);
        ASSERT_CONTAINS(error.text, "upgrade");
        raw_close(raw);

        raw = greet(d, 1, 201);
        raw->reply.payload.position = raw->reply.payload.size;
        assert_bytes(&raw->reply.payload, "73686d6b 01000000 01000000 07000000 00000000 000000");
        do
                ASSERT(raw_receive(raw), "it has hung up");
        while (raw->reply.header.type != KEEPER_READY);

        /* What it does not know is refused, and the conversation goes on. */
        ASSERT_EQ(call_keeper(raw, request_for_keeper(raw, PACKET_TYPE(33, 999))), -EOPNOTSUPP);
        ASSERT_CONTAINS(raw->result.text, "too old");
        ASSERT_EQ(call_keeper(raw, request_for_keeper(raw, KEEPER_REMOVE_CLIENT)), 0);
        raw_close(raw);
}
