/* SPDX-License-Identifier: MIT */
#include <grp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "tests/isolation/users.h"

void act_as(struct identity identity) {
        size_t n_groups = 0;

        test_needs_root();
        while (n_groups < ARRAY_SIZE(identity.groups) && identity.groups[n_groups] != 0)
                n_groups++;
        ASSERT_SYS(setgroups(n_groups, identity.groups));
        ASSERT_SYS(setegid(identity.gid ?: identity.uid));
        ASSERT_SYS(seteuid(identity.uid));
}

void act_as_root(void) {
        ASSERT_SYS(seteuid(0));
        ASSERT_SYS(setegid(0));
        ASSERT_SYS(setgroups(0, NULL));
        ASSERT_SYS(prctl(PR_SET_DUMPABLE, 1));
}

static void disconnect(void *c) {
        shmc_disconnect(c);
}

shmc *connect_to(const char *socket) {
        shmc *c = CONNECT(.address = socket);

        test_defer(disconnect, c);
        return c;
}

shmc *connect_as(struct identity identity) {
        return AS(identity, connect_to(NULL));
}

static void close_raw(void *raw) {
        raw_close(raw);
}

struct raw *raw_connect_as(struct identity identity) {
        struct raw *raw = AS(identity, raw_connect(getenv("SHMD_SOCKET")));

        test_defer(close_raw, raw);
        return raw;
}

static void release(void *b) {
        shmc_release(b);
}

shmc_buffer *kept(shmc_buffer *b) {
        test_defer(release, b);
        return b;
}

#define COUNT_ROWS(listing, ...)                      \
        ({                                            \
                size_t n_ = 0;                        \
                ASSERT_OK(listing(__VA_ARGS__, &n_)); \
                n_;                                   \
        })

static int count_heap(const struct msg_heap *row, void *n) {
        return (int)++*(size_t *)n;
}

static int count_buffer(const struct msg_buffer_row *row, const struct msg_holder holders[],
                        void *n) {
        return (int)++*(size_t *)n;
}

static int count_client(const struct msg_client *row, void *n) {
        return (int)++*(size_t *)n;
}

static int count_set(const struct msg_set_row *row, const struct msg_holder holders[], void *n) {
        return (int)++*(size_t *)n;
}

size_t count_sets(shmc *c) {
        return COUNT_ROWS(inspect_sets, c, NULL, count_set);
}

size_t count_heaps(shmc *c) {
        return COUNT_ROWS(inspect_heaps, c, count_heap);
}

size_t count_buffers(shmc *c) {
        return COUNT_ROWS(inspect_buffers, c, NULL, count_buffer);
}

size_t count_clients(shmc *c) {
        return COUNT_ROWS(inspect_clients, c, count_client);
}

struct packet *waiting_request(struct raw *raw, uint16_t type, uint16_t tag) {
        struct packet *packet = packet_new(type, tag);

        ASSERT(packet, "out of memory");
        wire_put(&packet->wire, msg_request, ++raw->sequence, raw->n_notices, SHMC_FOREVER);
        return packet;
}

struct packet *alloc_request(struct raw *raw, uint16_t tag, struct msg_alloc options, size_t n,
                             uint64_t size) {
        struct packet *packet = raw_request(raw, PACKET_ALLOC, tag);

        wire_record(&packet->wire, msg_alloc, &options);
        for (size_t i = 0; i < n; i++)
                wire_put(&packet->wire, msg_number, size);
        return packet;
}

struct packet *map_request(struct raw *raw, uint16_t tag, uint64_t buffer, bool writable) {
        struct packet *packet = raw_request(raw, PACKET_MAP, tag);

        wire_put(&packet->wire, msg_reference, buffer, writable);
        return packet;
}

static struct msg_buffer acquire(struct raw *raw, struct packet *request) {
        struct msg_buffer buffer;
        struct msg_grant grant;

        ASSERT(raw_call(raw, request) == 0, "refused: %s", raw->result.text);
        wire_record(&raw->reply.payload, msg_grant, &grant);
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_buffer, &buffer), 0);
        return buffer;
}

struct msg_buffer raw_alloc(struct raw *raw, struct msg_alloc options, uint64_t size) {
        return acquire(raw, alloc_request(raw, 1, options, 1, size));
}

struct msg_buffer raw_import(struct raw *raw, const char *token) {
        struct packet *packet = raw_request(raw, PACKET_IMPORT, 1);

        wire_put(&packet->wire, msg_import, .flags = 0);
        wire_put(&packet->wire, msg_text, token);
        return acquire(raw, packet);
}

void burst_add(struct wire *burst, struct packet *packet) {
        ASSERT_EQ(packet_seal(packet), 0);
        wire_raw(burst, packet->wire.data, packet->wire.position);
        packet_free(packet);
}

void burst_send(struct raw *raw, struct wire *burst) {
        ASSERT(!burst->error && raw_send_bytes(raw, burst->data, burst->position),
               "cannot send the burst");
        wire_deinit(burst);
}

int raw_next_result(struct raw *raw) {
        ASSERT(raw_receive(raw), "the daemon has hung up");
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_result, &raw->result), 0);
        return raw->result.code;
}

size_t raw_unread(const struct raw *raw) {
        int n = 0;

        ASSERT_SYS(ioctl(raw->stream.fd, FIONREAD, &n));
        return (size_t)n;
}
