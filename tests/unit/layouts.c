/* SPDX-License-Identifier: MIT */

/* Clients and daemons of different releases meet, so these bytes may grow but never change. */

#include <stdio.h>

#include "client/shmclient.h"
#include "proto/areas.h"
#include "proto/listings.h"
#include "proto/messages.h"
#include "proto/tenants.h"
#include "tests/support/asserts.h"

/* Each field of a sample holds its position, so that two which change places show. */
#define U8(n) #n
#define U16(n) #n "00"
#define U32(n) #n "000000"
#define U64(n) #n "00000000000000"
#define LETTER(code) "0100" #code "00"

/* What records have gained since the release, whose peers send them without it. */
#define STATUS_ADDED U64(10) LETTER(63) LETTER(64)
#define DEVICE_ADDED U32(09) U8(01) U64(0a) U64(0b)

static const char *const grown[][2] = {
        { "msg_heap", LETTER(63) LETTER(64) U64(11) },
        { "msg_set_row", U32(09) LETTER(65) },
        { "msg_status", STATUS_ADDED },
        { "msg_device", DEVICE_ADDED },
};

#define RECORDS(X)                                                                                 \
        X(msg_versions, "73686d64" U32(02) U32(03), .magic = PROTO_MAGIC, .oldest = 2,             \
          .newest = 3)                                                                             \
        X(msg_hello, U64(01) U64(02) LETTER(61), .session = 1, .secret = 2, .name = "a")           \
        X(msg_welcome, U64(01) U64(02), .session = 1, .secret = 2)                                 \
        X(msg_request, U64(01) U64(02) U64(03), .sequence = 1, .n_notices = 2, .wait_usec = 3)     \
        X(msg_result, "feffffff02006e6f00", .code = -2, .text = "no")                              \
        X(msg_number, "0807060504030201", .value = 0x0102030405060708)                             \
        X(msg_text, "000000", .value = NULL)                                                       \
        X(msg_heap_create, LETTER(61) LETTER(62) U64(01) U64(02) U64(03) U32(04) U32(05),          \
          .name = "a", .device = "b", .flags = 1, .max_size = 2, .mode = 3, .uid = 4, .gid = 5)    \
        X(msg_heap,                                                                                \
          LETTER(61) LETTER(62) U64(01) U64(02) U64(03) U64(04) U64(05) U64(06) U32(07) U32(08)    \
                  U32(09) U64(0a) U64(0b) U64(0c) U64(0d) U64(0e) U64(0f) U64(10) LETTER(63)       \
                          LETTER(64) U64(11),                                                      \
          .name = "a", .device = "b", .flags = 1, .max_size = 2, .reserved = 3, .used = 4,         \
          .n_buffers = 5, .n_segments = 6, .uid = 7, .gid = 8, .mode = 9,                          \
          .counters = { 10, 11, 12, { 13, 14, 15, 16 } }, .tenant = "c", .readers = "d",           \
          .min_size = 17)                                                                          \
        X(msg_heap_users, LETTER(61) LETTER(62), .tenant = "a", .readers = "b")                    \
        X(msg_tenant_create, LETTER(61) LETTER(62) U64(01), .name = "a", .quotas = "b",            \
          .keep_idle_usec = 1)                                                                     \
        X(msg_tenant,                                                                              \
          LETTER(61) LETTER(62) LETTER(63) U32(01) U8(01) U64(02) U64(03) U64(04) U64(05),         \
          .name = "a", .socket = "b", .quotas = "c", .uid = 1, .is_configured = true,              \
          .keep_idle_usec = 2, .n_clients = 3, .reserved = 4, .used = 5)                           \
        X(msg_alloc, LETTER(61) LETTER(62) U64(01) U64(02) U64(03), .heap = "a", .label = "b",     \
          .flags = 1, .alignment = 2, .guard_size = 3)                                             \
        X(msg_grant, U64(01) U64(02) U64(03) U64(04) U64(05) U32(06) U8(01) U8(00) U32(02) "0708", \
          .segment = 1, .heap = 2, .size = 3, .alignment = 4, .guard_size = 5, .home = 6,          \
          .writable = true, .has_fd = false, .handle = { .size = 2, .bytes = { 7, 8 } })           \
        X(msg_buffer,                                                                              \
          U64(01) U64(02) U64(03) U64(04) U64(05) U64(06) U32(07) LETTER(61) LETTER(62) LETTER(63) \
                  LETTER(64),                                                                      \
          .id = 1, .segment = 2, .offset = 3, .size = 4, .flags = 5, .features = 6,                \
          .allocator_pid = 7, .device = "a", .heap = "b", .label = "c", .identity = "d")           \
        X(msg_reference, U64(02) U8(01), .buffer = 2, .writable = true)                            \
        X(msg_damage, U64(01) "feffffffffffffff" U64(03) LETTER(61), .n_bytes = 1, .first = -2,    \
          .last = 3, .sentence = "a")                                                              \
        X(msg_export, U64(01) U64(02), .flags = 1, .ttl_usec = 2)                                  \
        X(msg_import, U64(01) LETTER(61), .flags = 1, .device = "a")                               \
        X(msg_status,                                                                              \
          LETTER(61) LETTER(62) U32(01) U32(02) U64(03) U64(04) U64(05) U64(06) U64(07) U64(08)    \
                  U64(09) U8(01) U32(0a) U64(0b) U64(0c) U64(0d) U64(0e) U64(0f) STATUS_ADDED,     \
          .version = "a", .default_device = "b", .pid = 1, .keeper_pid = 2, .uptime_usec = 3,      \
          .state_size = 4, .n_clients = 5, .n_heaps = 6, .n_buffers = 7, .reserved = 8, .used = 9, \
          .is_administrator = true, .caller_pid = 10, .n_restarts = 11,                            \
          .n_refusals = { 12, 13, 14, 15 }, .n_keeper_restarts = 16, .keeper_version = "c",        \
          .keeper_problem = "d")                                                                   \
        X(msg_list, U64(01) LETTER(61), .cursor = 1, .heap = "a")                                  \
        X(msg_device,                                                                              \
          LETTER(61) LETTER(62) LETTER(63) LETTER(64) LETTER(65) U32(01) U64(02) U64(03) U64(04)   \
                  U64(05) U64(06) U64(07) U64(08) LETTER(66) DEVICE_ADDED,                         \
          .name = "a", .model = "b", .driver = "c", .route = "d", .problem = "e", .state = 1,      \
          .features = 2, .total = 3, .free = 4, .capacity = 5, .reserved = 6, .granularity = 7,    \
          .dying = 8, .identity = "f", .driver_pid = 9, .driver_is_old = true, .n_restarts = 10,   \
          .set_aside = 11)                                                                         \
        X(msg_buffer_row,                                                                          \
          U64(01) U64(02) U64(03) U64(04) U64(05) U32(06) LETTER(61) LETTER(62) LETTER(63) U32(07) \
                  U32(08) U32(09) U32(0a) LETTER(64) U64(0b) U64(0c) U64(0d),                      \
          .id = 1, .segment = 2, .offset = 3, .size = 4, .flags = 5, .allocator_pid = 6,           \
          .device = "a", .heap = "b", .label = "c", .n_tokens = 7, .n_holding_tokens = 8,          \
          .n_holders = 9, .n_listed = 10, .set = "d", .version = 11, .footprint = 12,              \
          .age_usec = 13)                                                                          \
        X(msg_holder, U32(01) U32(02) LETTER(61) U32(03) U32(04) U64(05), .pid = 1, .uid = 2,      \
          .name = "a", .n_writable = 3, .n_read_only = 4, .client = 5)                             \
        X(msg_client, U64(01) U32(02) U32(03) LETTER(61) U64(04) U64(05) U8(01) U64(06), .id = 1,  \
          .pid = 2, .uid = 3, .name = "a", .n_buffers = 4, .n_bytes = 5, .connected = true,        \
          .age_usec = 6)                                                                           \
        X(msg_release, U64(02) U8(01) U64(03) U32(04), .buffer = 2, .writable = true,              \
          .segment = 3, .n_grants = 4)                                                             \
        X(msg_set_open, LETTER(61) LETTER(62) LETTER(63) U64(01) U64(02) U64(03), .heap = "a",     \
          .name = "b", .fingerprint = "c", .flags = 1, .newer_than = 2, .writer_of = 3)            \
        X(msg_set_terms, LETTER(61) U64(01) U64(02), .group = "a", .group_size = 1, .version = 2)  \
        X(msg_watch, U64(02) LETTER(61) LETTER(62) LETTER(63) U64(03) U8(01), .id = 2,             \
          .heap = "a", .name = "b", .opened_with = "c", .number = 3, .wants_fd = true)             \
        X(msg_resume, LETTER(61) U64(01), .opened_with = "a", .number = 1)                         \
        X(msg_version, U64(01) U64(02) LETTER(61) LETTER(62) U64(03), .id = 1, .number = 2,        \
          .heap = "a", .fingerprint = "b", .features = 3)                                          \
        X(msg_set_alloc, U64(01) U64(02) U64(03), .version = 1, .size = 2, .flags = 3)             \
        X(msg_commit, U64(01) U64(02) U64(03), .version = 1, .table = 2, .n_entries = 3)           \
        X(msg_set_name, LETTER(61) LETTER(62), .heap = "a", .name = "b")                           \
        X(msg_entry, LETTER(61) LETTER(62) U32(01) U64(02) U64(03), .key = "a", .meta = "b",       \
          .buffer = 1, .offset = 2, .size = 3)                                                     \
        X(msg_set_row,                                                                             \
          LETTER(61) LETTER(62) LETTER(63) LETTER(64) U64(01) U64(02) U64(03) U64(04) U32(05)      \
                  U8(01) U32(06) U32(07) U64(08) U32(09) LETTER(65),                               \
          .name = "a", .heap = "b", .device = "c", .fingerprint = "d", .version = 1, .size = 2,    \
          .n_buffers = 3, .n_entries = 4, .state = 5, .writable = true, .n_holders = 6,            \
          .n_listed = 7, .id = 8, .place = 9, .refusal = "e")                                      \
        X(msg_segment_row,                                                                         \
          U64(01) U64(02) U64(03) U64(04) LETTER(61) LETTER(62) U32(05) U8(01) U8(00) U32(06)      \
                  U32(07),                                                                         \
          .id = 1, .size = 2, .flags = 3, .n_buffers = 4, .device = "a", .heap = "b", .state = 5,  \
          .retired = true, .heap_removed = false, .n_holders = 6, .n_listed = 7)                   \
        X(msg_dropped, U64(01) U64(02) U64(03), .cursor = 1, .n_revoked = 2, .n_left = 3)          \
        X(msg_fork, U64(01) U64(02) U64(03), .key = 1, .lock = 2, .parent_key = 3)                 \
        X(msg_inherited, U64(02) U8(01) U8(00), .id = 2, .is_version = true)                       \
        X(msg_child, U64(01) U64(02) U64(03), .key = 1, .session = 2, .n_notices = 3)              \
        X(msg_cancel, U16(02) U64(03) U8(01), .tag = 2, .sequence = 3, .keep_grant = true)

/* NAME_copy() writes the record that it reads from @from, or else the sample. */
#define DEFINE_COPY(name, golden, ...)                                \
        static int name##_copy(struct wire *from, struct wire *to) {  \
                struct name sample = { __VA_ARGS__ }, read = {};      \
                if (from && wire_record(from, name, &read) < 0)       \
                        return from->error;                           \
                return wire_record(to, name, from ? &read : &sample); \
        }
RECORDS(DEFINE_COPY)

#define LIST_RECORD(name, golden, ...) { #name, golden, name##_copy },
static const struct record {
        const char *name, *golden;
        int (*copy)(struct wire *from, struct wire *to);
} records[] = { RECORDS(LIST_RECORD) };

static const char *to_hex(const struct wire *wire) {
        char *hex = test_alloc(2 * wire->position + 1);

        for (size_t i = 0; i < wire->position; i++)
                snprintf(hex + 2 * i, 3, "%02x", wire->data[i]);
        return hex;
}

static struct wire from_hex(const char *hex) {
        size_t size = strlen(hex) / 2;
        uint8_t *bytes = test_alloc(size);

        for (size_t i = 0; i < size; i++)
                bytes[i] = (uint8_t)strtoul((char[3]){ hex[2 * i], hex[2 * i + 1] }, NULL, 16);
        return wire_reader(bytes, size);
}

static const char *with_length(const char *fields) {
        return format("%02zx000000%s", strlen(fields) / 2, fields);
}

static void assert_copies_as_golden(const struct record *record, struct wire *from) {
        CLEANUP(wire_deinit) struct wire to = WIRE_WRITER;

        ASSERT_EQ(record->copy(from, &to), 0);
        ASSERT(strcmp(to_hex(&to), with_length(record->golden)) == 0, "%s is %s, not %s",
               record->name, to_hex(&to), with_length(record->golden));
}

TEST(records_match_their_golden_bytes) {
        for (const struct record *r = records; r < records + ARRAY_SIZE(records); r++) {
                struct wire golden = from_hex(with_length(r->golden));

                assert_copies_as_golden(r, NULL);
                assert_copies_as_golden(r, &golden);
        }
}

TEST(fields_of_a_newer_peer_are_skipped) {
        for (const struct record *r = records; r < records + ARRAY_SIZE(records); r++) {
                const char *longer = with_length(format("%sa1b2c3d4e5", r->golden));
                struct wire two = from_hex(format("%s%s", longer, longer));

                assert_copies_as_golden(r, &two);
                assert_copies_as_golden(r, &two);
                ck_assert(!wire_has_more(&two));
        }
}

static int released_length(const struct record *record) {
        for (size_t i = 0; i < ARRAY_SIZE(grown); i++)
                if (strcmp(grown[i][0], record->name) == 0)
                        return (int)(strlen(record->golden) - strlen(grown[i][1]));
        return -1;
}

TEST(truncated_records_are_refused) {
        for (const struct record *r = records; r < records + ARRAY_SIZE(records); r++)
                for (int n = 0; n < (int)strlen(r->golden); n += 2) {
                        struct wire honest = from_hex(with_length(format("%.*s", n, r->golden)));
                        struct wire lying = from_hex(format("%.*s", n + 8, with_length(r->golden)));
                        CLEANUP(wire_deinit) struct wire to = WIRE_WRITER;

                        ASSERT(r->copy(&honest, &to) == (n == released_length(r) ? 0 : -EBADMSG) &&
                                       r->copy(&lying, &to) == -EBADMSG,
                               "%s is misread with %d bytes", r->name, n / 2);
                }
}

/* Family 0x2b is 101011 and id 0x1cd is 01 1100 1101, so the first word is 0xadcd1234. */
TEST(header_is_that_of_mipe) {
        CLEANUP(packet_freep) struct packet *packet = packet_new(PACKET_TYPE(0x2b, 0x1cd), 0x1234);
        struct wire golden = from_hex("3412cdad03020100");
        struct packet_header header;

        wire_raw(&packet->wire, "abc", 3);
        ASSERT_EQ(packet_seal(packet), 0);
        ck_assert_str_eq(to_hex(&packet->wire), "3412cdad03000000616263");

        packet_header_fields(&golden, &header);
        ASSERT_EQ(PACKET_FAMILY(header.type), 0x2b);
        ASSERT_EQ(PACKET_ID(header.type), 0x1cd);
        ASSERT_EQ(header.tag, 0x1234);
        ASSERT_EQ(header.length, 0x010203);
}

TEST(packets_keep_their_numbers) {
        static const uint16_t pairs[][2] = {
                { PACKET_HELLO, 0x0000 },          { PACKET_PING, 0x0001 },
                { PACKET_SYNC, 0x0002 },           { PACKET_HEAP_CREATE, 0x0400 },
                { PACKET_HEAP_REMOVE, 0x0401 },    { PACKET_HEAP_INFO, 0x0402 },
                { PACKET_ALLOC, 0x0800 },          { PACKET_MAP, 0x0801 },
                { PACKET_CHECK, 0x0802 },          { PACKET_EXPORT, 0x0c00 },
                { PACKET_IMPORT, 0x0c01 },         { PACKET_REVOKE, 0x0c02 },
                { PACKET_DROP, 0x0c03 },           { PACKET_STATUS, 0x1000 },
                { PACKET_LIST_DEVICES, 0x1001 },   { PACKET_LIST_HEAPS, 0x1002 },
                { PACKET_LIST_BUFFERS, 0x1003 },   { PACKET_LIST_CLIENTS, 0x1004 },
                { PACKET_RELEASE, 0x1400 },        { PACKET_CANCEL, 0x1401 },
                { PACKET_LIST_SETS, 0x1005 },      { PACKET_SET_CLOSE, 0x1402 },
                { PACKET_SET_OPEN, 0x1800 },       { PACKET_SET_ALLOC, 0x1801 },
                { PACKET_SET_COMMIT, 0x1802 },     { PACKET_SET_UNLINK, 0x1803 },
                { PACKET_LIST_SEGMENTS, 0x1006 },  { PACKET_RELOAD, 0x0003 },
                { PACKET_LIST_HOLDERS, 0x1007 },   { PACKET_CHILD, 0x0004 },
                { PACKET_LOCK_FILE, 0x0005 },      { PACKET_DROP_UNCLAIMED, 0x0c04 },
                { PACKET_FORK, 0x1403 },           { PACKET_CHILD_PID, 0x1404 },
                { PACKET_CHILD_RELEASE, 0x1405 },  { PACKET_SET_OPEN_WITH, 0x1804 },
                { PACKET_SET_WATCH, 0x1805 },      { PACKET_SET_UNWATCH, 0x1406 },
                { PACKET_SET_PARK, 0x1806 },       { PACKET_CHANNEL_OPEN, 0x1c00 },
                { PACKET_CHANNEL_SLOTS, 0x1c01 },  { PACKET_CHANNEL_FILE, 0x1c02 },
                { PACKET_LIST_CHANNELS, 0x1c03 },  { PACKET_CHANNEL_CLOSE, 0x1407 },
                { PACKET_LIST_RESIDENTS, 0x1008 }, { PACKET_LOAD_NEXT, 0x1808 },
                { PACKET_LOAD_RESULT, 0x1809 },    { PACKET_TENANT_CREATE, 0x2000 },
                { PACKET_TENANT_REMOVE, 0x2001 },  { PACKET_PROVE_CARD, 0x2004 },
                { PACKET_LIST_TENANTS, 0x2002 },   { PACKET_HEAP_CREATE_WITH, 0x2003 },
                { PACKET_DRAIN, 0x0403 },          { PACKET_ENABLE, 0x0404 },
        };

        for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
                ASSERT_EQ(pairs[i][0], pairs[i][1]);
}

TEST(flags_are_the_same_in_the_header_and_on_the_wire) {
#define PAIR(name) \
        { SHMC_##name, PROTO_##name }
        static const uint64_t pairs[][2] = {
                PAIR(ZERO),        PAIR(POPULATE), PAIR(DEDICATED), PAIR(GUARD),
                PAIR(GUARD_FRONT), PAIR(NO_MAP),   PAIR(READ_ONLY), PAIR(HOLD),
                PAIR(ONCE),        PAIR(ANY_USER), PAIR(FABRIC),    PAIR(TRUST_READERS),
                PAIR(BUILD),       PAIR(REPLACE),  PAIR(WRITABLE),  PAIR(NO_INHERIT),
                PAIR(NO_SYNC),     PAIR(SEND),     PAIR(LATEST),    PAIR(SHARED),
        };

        for (size_t bit = 0; bit < ARRAY_SIZE(pairs); bit++) {
                ASSERT_EQ(pairs[bit][0], UINT64_C(1) << bit);
                ASSERT_EQ(pairs[bit][1], UINT64_C(1) << bit);
        }
}

TEST(the_areas_of_a_channel_keep_their_places) {
#define AT(type, member, offset) ASSERT_EQ(offsetof(struct type, member), offset)
        AT(roster, version, 0);
        AT(roster, n_ended, 8);
        AT(roster, died, 16);
        AT(roster, is_stale, 24);
        AT(roster, last_seat, 32);
        AT(roster, seats, 40);
        AT(roster, mailbox.last_seat, 552);
        AT(roster, mailbox.n_unread, 560);
        AT(introduction, is_latest, 8);
        AT(sender_area, lacks_receiver, 8);
        AT(sender_area, is_latest, 16);
        AT(sender_area, started, 24);
        AT(sender_area, closed, 32);
        AT(sender_area, gone, 40);
        AT(sender_area, head, 128);
        AT(sender_area, forgotten, 256);
        AT(sender_area, retired, 264);
        AT(sender_area, ring[0].word, 384);
        AT(sender_area, ring[0].size, 392);
        AT(sender_area, ring[0].meta_size, 400);
        AT(sender_area, ring[1].ordinal, 472);
        AT(seat_area, active, 8);
        AT(seat_area, members[0].left_at, 16);
        AT(seat_area, members[0].head, 24);
        AT(seat_area, members[1].is_gone, 56);
        AT(seat_area, pins, 1664);
        AT(seat_area, cursor, 1792);
        AT(seat_area, skipped, 1800);
        AT(seat_area, holds, 1808);
        ASSERT_EQ(meta_offset(5, 1), 384 + 8 * 64 + 256);
        ASSERT_EQ(ring_word(3, 5), 0xc05);
        ASSERT_EQ(hold_word(3, 5), 0x305);
}
