/* SPDX-License-Identifier: MIT */

/* The daemon's own memory: whatever a user grows ends at a refusal, and leaves room for others. */

#include <signal.h>
#include <stdio.h>

#include "tests/isolation/users.h"
#include "tests/support/cgroups.h"

#define KEY "Bookkeeping="
#define BATCH 256

enum growth {
        EMPTY_BUFFERS,
        LABELS,
        LABELS_KEPT_BY_TOKENS,
        TOKENS,
        HOLDS,
        SEGMENTS,
        CANARIES,
        WIDE_CANARIES,
        VERSIONS,
        CONNECTIONS,
        N_GROWTHS
};

/* No two in a row are alike, so that the saved state cannot share them. */
static const char *long_text(char *text, size_t length, uint64_t number) {
        snprintf(text, length + 1, "%0*" PRIu64, (int)length, number);
        return text;
}

static int allocate_batch(shmc *c, uint64_t size, struct shmc_alloc_options options,
                          shmc_buffer *ret[BATCH]) {
        uint64_t sizes[BATCH];

        for (size_t i = 0; i < BATCH; i++)
                sizes[i] = size;
        options.struct_size = sizeof(options);
        options.flags |= SHMC_NO_MAP;
        return shmc_alloc_many(c, BATCH, sizes, &options, ret);
}

static int publish_version(shmc *c, uint64_t number) {
        shmc_set *draft = NULL;
        char name[1024];
        int r = shmc_set_open(c, long_text(name, sizeof(name) - 1, number),
                              SHMC_OPTIONS(set, .flags = SHMC_REPLACE, .fingerprint = name),
                              &draft);

        if (r >= 0)
                r = shmc_set_commit(draft);
        shmc_set_close(draft);
        return r;
}

/* Whatever it makes stays, until the process ends. */
static int grow(shmc *c, enum growth growth, uint64_t round) {
        static shmc_buffer *batch[BATCH];
        char label[PROTO_LABEL_MAX + 1], token[SHMC_TOKEN_MAX];
        struct shmc_alloc_options options = {};
        shmc_buffer *b;
        int r;

        switch (growth) {
        case LABELS:
        case LABELS_KEPT_BY_TOKENS:
                r = shmc_alloc(
                        c, 0,
                        SHMC_OPTIONS(alloc, .label = long_text(label, PROTO_LABEL_MAX, round)), &b);
                if (r >= 0 && growth == LABELS_KEPT_BY_TOKENS) {
                        r = shmc_export(b, SHMC_OPTIONS(export, .flags = SHMC_HOLD), token);
                        shmc_release(b);
                }
                return r;
        case TOKENS:
                r = round == 0 ? allocate_batch(c, 0, options, batch) : 0;
                return r ?: shmc_export(batch[round % BATCH], NULL, token);
        case HOLDS: /* with a second reference, a buffer is no longer saved in a run */
                return shmc_alloc(c, 0, NULL, &b)
                               ?: shmc_export(b, SHMC_OPTIONS(export, .flags = SHMC_ONCE), token)
                               ?: shmc_import(c, token, NULL, &b);
        case SEGMENTS:
                options.flags = SHMC_DEDICATED;
                return allocate_batch(c, 0, options, batch);
        case CANARIES:
                options.flags = SHMC_GUARD;
                return allocate_batch(c, page_size() + 1, options, batch);
        case WIDE_CANARIES:
                return shmc_alloc(c, 1,
                                  SHMC_OPTIONS(alloc, .flags = SHMC_GUARD | SHMC_NO_MAP,
                                               .alignment = 256 * KIB),
                                  &b);
        case VERSIONS:
                return publish_version(c, round);
        case CONNECTIONS:
                return shmc_connect(NULL, &c);
        default:
                return allocate_batch(c, 0, options, batch);
        }
}

static void glutton(struct child *parent, void *argument) {
        enum growth growth = (enum growth)hear_number(parent);
        shmc *c = CONNECT();
        uint64_t round = 0;
        int r;

        while ((r = grow(c, growth, round)) >= 0)
                round++;
        ASSERT_FAILS(r, -EDQUOT, KEY);
        tell_number(parent, round);
        linger();
}

/* Returns when it has been refused. */
static struct child *start_glutton(struct identity identity, enum growth growth) {
        struct child *child = child_start_as(identity, glutton, NULL);

        tell_number(child, growth);
        ASSERT(hear_number(child) > 0, "it got nothing");
        return child;
}

static void assert_served(struct identity identity) {
        shmc *c = connect_as(identity);
        shmc_buffer *b = kept(ALLOC(c, 1000));

        fill(b, 1);
        ASSERT_FILLED(kept(IMPORT(c, EXPORT(b))), 1);
}

/* A quarter of the limit is for bookkeeping, and the first two users get three quarters of that. */
TEST(what_is_admitted_fits_the_cgroup_and_so_does_a_restart, .n_loops = N_GROWTHS) {
        const char *cgroup = cgroup_new(NULL, 64 * MIB);
        struct daemon *d = IN_CGROUP(cgroup, DAEMON_START(.split = true));
        uint64_t idle = cgroup_usage(cgroup);

        start_glutton(OWNER, _i);
        start_glutton(MEMBER, _i);
        ASSERT_EQ(daemon_end_front(d, SIGKILL), 128 + SIGKILL);
        IN_CGROUP(cgroup, daemon_start(d));
        assert_served(STRANGER);
        ASSERT(cgroup_peak(cgroup) < idle + 16 * MIB, "shmd grew by %" PRIu64,
               cgroup_peak(cgroup) - idle);
}

TEST(lower_limit_of_the_two_roles_counts, .n_loops = 2) {
        const char *low = cgroup_new(NULL, 32 * MIB), *high = cgroup_new(NULL, GIB);
        struct daemon *d = IN_CGROUP(_i ? low : high, DAEMON_START(.split = true));

        ASSERT_EQ(daemon_end_front(d, SIGTERM), 0);
        IN_CGROUP(_i ? high : low, daemon_start(d));
        start_glutton(OWNER, EMPTY_BUFFERS);
        daemon_wait_for_log(d, " of 8 MiB: ");
}

TEST(half_sent_packets_count) {
        static uint8_t packet[PACKET_PAYLOAD_MAX / 2] = { [0] = 1, [3] = 4, [6] = 0x10 };
        struct daemon *d = DAEMON_START(.config = "[Daemon]\nBookkeeping=16M\n");
        struct raw *raws[16];

        for (size_t i = 0; i < ARRAY_SIZE(raws); i++)
                raws[i] = raw_connect_as(OWNER);
        for (size_t i = 0; i < ARRAY_SIZE(raws); i++)
                raw_send_bytes(raws[i], packet, sizeof(packet));
        ASSERT_CONTAINS(daemon_wait_for_log(d, "Closed a connection"), KEY);
        assert_served(MEMBER);
        for (size_t i = 0; i < ARRAY_SIZE(raws); i++)
                raw_close(raws[i]);
}

TEST(each_user_leaves_room_for_the_next_and_what_is_given_up_comes_back) {
        struct child *first;
        shmc_buffer *batch[BATCH];
        shmc *c;

        DAEMON_START(.config = "[Daemon]\nBookkeeping=32M\n");
        first = start_glutton(OWNER, EMPTY_BUFFERS);
        start_glutton(MEMBER, TOKENS);
        start_glutton(GUEST, SEGMENTS);
        assert_served(STRANGER);

        c = connect_as(MEMBER);
        ASSERT_ALLOC_FAILS(c, 0, -EDQUOT, KEY);
        child_kill(first);
        WAIT_UNTIL(allocate_batch(c, 0, (struct shmc_alloc_options){}, batch) >= 0);
        shmc_release_many(BATCH, batch);
}

TEST(state_beyond_the_limit_is_restored_and_can_be_given_up) {
        struct daemon *d = DAEMON_START(.config = "[Daemon]\nBookkeeping=16M\n", .split = true);
        struct child *child = start_glutton(OWNER, EMPTY_BUFFERS);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, 1000);
        const char *token = EXPORT(b, .flags = SHMC_HOLD);
        uint64_t n_buffers = heap_info(c, "61001@host").n_buffers;

        fill(b, 1);
        write_file(d->config_path, "[Daemon]\nBookkeeping=2M\n");
        daemon_restart(d, SIGKILL);
        ASSERT_EQ(heap_info(connect_as(OWNER), NULL).n_buffers, n_buffers);
        ASSERT_ALLOC_FAILS(c, 0, -EDQUOT, KEY);
        ASSERT_FILLED(kept(IMPORT(c, token)), 1);
        ASSERT_OK(shmc_revoke(c, token));

        child_kill(child);
        WAIT_UNTIL(heap_info(c, "61001@host").n_buffers == 0);
        assert_served(MEMBER);
        shmc_release(b);
        shmc_disconnect(c);
}
