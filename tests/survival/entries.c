/* SPDX-License-Identifier: MIT */

/* The saved state's kinds and fields that are newer than the fixture in version-1/. One function
 * both writes and reads a record, so these pin both directions. */

#include "daemon/state/entries.h"
#include "base/text.h"
#include "daemon/model/channel.h"
#include "daemon/model/resident.h"
#include "daemon/model/set-watch.h"
#include "tests/survival/golden.h"

static struct user user = { .node.key = 2 };
static struct heap heap = { .node.key = 3 };
static struct session session = { .node.key = 4 };

static void assert_entry(const struct saved_kind *kind, uint16_t type, const struct tree_node *node,
                         const char *golden) {
        CLEANUP(wire_deinit) struct wire wire = WIRE_WRITER;

        ASSERT_EQ(kind->type, type);
        kind->write(&wire, node);
        assert_bytes(&wire, golden);
}

/* A kind that makes this fail needs golden bytes below. */
TEST(every_saved_kind_is_pinned) {
        for (size_t i = 0; i < N_OBJECT_KINDS; i++) {
                uint16_t type = saved_kinds[i]->type;

                ASSERT(type <= 15 || type == 20 || type == 24, "%s has none",
                       saved_kinds[i]->description);
        }
}

TEST(tenants_heap_and_parked_segment_keep_their_bytes) {
        struct heap own = { .name = "a",
                            .device = &(struct device){ .name = "b" },
                            .origin = HEAP_REQUESTED,
                            .last_use = 10,
                            .settings = { .flags.park = true,
                                          .max_size = 5,
                                          .guard_sample = 6,
                                          .uid = 7,
                                          .gid = 8,
                                          .mode = 9,
                                          .tenant = "c",
                                          .readers = "d" } };
        struct segment segment = { .heap = &heap,
                                   .user = &user,
                                   .size = 5,
                                   .alignment = 6,
                                   .flags.dedicated = true,
                                   .parked_in = &(struct heap){ .node.key = 7 } };

        assert_entry(&saved_kind_heap, 1, &own.node,
                     "41000000 01006100 01006200 02000000 00 0000000000010000 0500000000000000 "
                     "0600000000000000 07000000 08000000 09000000 01006300 01006400"
                     " 0a00000000000000");
        assert_entry(&saved_kind_segment, 4, &segment.node,
                     "2e000000 0300000000000000 0500000000000000 0600000000000000 "
                     "0400000000000000 02000000 00 00 0700000000000000");
}

TEST(childs_session_keeps_its_bytes) {
        struct session child = {
                .secret = 2,
                .n_notices = 3,
                .name = "a",
                .is_child = true,
                .identity = { .pid = 4,
                              .uid = 5,
                              .gid = 10,
                              .privileged = true,
                              .groups = (uint32_t[]){ 11, 12 },
                              .n_groups = 2 },
                .child = { .node.key = 6, .lock = 7, .connection = 8, .overflow = 9 }
        };

        assert_entry(&saved_kind_session, 2, &child.node,
                     "3e000000 0200000000000000 0300000000000000 04000000 05000000 01006100 00 "
                     "01 0600000000000000 0700000000000000 0800000000000000 0900000000000000 "
                     "05000000 0a000000 01 0b000000 0c000000");
}

TEST(groups_draft_opening_and_watch_keep_their_bytes) {
        struct version *draft = test_alloc(sizeof(*draft) + 2);
        struct set set = { .name = "a", .heap = &heap };
        struct group group = { .name = "d", .size = 6 };
        struct opening opening = { .n_references = { 5, 6 }, .n_unmapped = 7 };
        struct set_watch watch = { .session = &session,
                                   .session_node.key = 5,
                                   .number = 6,
                                   .heap = "a",
                                   .name = "b",
                                   .opened_with = "c" };

        *draft = (struct version){ .set = &set,
                                   .user = &user,
                                   .n_entries = 5,
                                   .writable = true,
                                   .follows = "c",
                                   .membership = { .group = &group,
                                                   .sequence = 7,
                                                   .failed_at = 8,
                                                   .phase = MEMBER_FAILED,
                                                   .cause = -9 } };
        text_copy(draft->fingerprint, 2, "b");
        assert_entry(&saved_kind_version, 10, &draft->node,
                     "2c000000 0300000000000000 0000000000000000 0500000000000000 01006100 "
                     "01006200 02000000 01 00 00 01 01006300 24000000 01006400 "
                     "0600000000000000 0700000000000000 0800000000000000 04000000 09000000");
        assert_entry(&saved_kind_opening, 11, &opening.node,
                     "08000000 05000000 06000000 08000000 0700000000000000");
        assert_entry(&saved_kind_watch, 20, &watch.node,
                     "24000000 0400000000000000 0500000000000000 0600000000000000 01006100 "
                     "01006200 01006300");
}

TEST(channel_and_end_keep_their_bytes) {
        struct channel *channel = test_alloc(sizeof(*channel) + sizeof(struct buffer *));
        struct buffer slots = { .node.key = 10 };
        struct end end = { .channel = channel,
                           .session = &session,
                           .flags = { .latest = true, .shared = true },
                           .seat = 5,
                           .start = 6,
                           .member = 7,
                           .has_left = true };

        *channel = (struct channel){ .node.key = 11,
                                     .name = "a",
                                     .heap = &heap,
                                     .user = &user,
                                     .slot_size = 5,
                                     .n_ended = 6,
                                     .died = 7,
                                     .backlog = 8,
                                     .n_slots = 9,
                                     .n_buffers = 1 };
        channel->buffers[0] = &slots;
        assert_entry(&saved_kind_channel, 14, &channel->node,
                     "34000000 0300000000000000 0500000000000000 0600000000000000 "
                     "0700000000000000 0800000000000000 09000000 02000000 01006100 "
                     "0a00000000000000");
        assert_entry(&saved_kind_end, 15, &end.node,
                     "2d000000 0b00000000000000 0400000000000000 00000c0000000000 "
                     "0500000000000000 0600000000000000 07000000 01");
}

/* The hash of its Path= and Variant= is saved too: another would make a restart reload it. */
TEST(resident_set_keeps_its_bytes) {
        struct resident *resident = test_alloc(sizeof(*resident) + 2);

        *resident = (struct resident){
                .fingerprint = "b", .source = 2, .version = 3, .wants_refresh = true
        };
        text_copy(resident->name, 2, "a");
        assert_entry(&saved_kind_resident, 24, &resident->node,
                     "19000000 01006100 01006200 0200000000000000 0300000000000000 01");
        ck_assert_uint_eq(text_hash("/a", text_hash("b", 0)), UINT64_C(0xe0d1b8c45ef489fc));
}
