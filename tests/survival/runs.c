/* SPDX-License-Identifier: MIT */

/* Runs of buffers in the saved state, which is a stored format. */

#include "base/text.h"
#include "daemon/model/buffer.h"
#include "daemon/state/entries.h"
#include "tests/support/asserts.h"

TEST(run_of_buffers_keeps_its_bytes) {
        static const uint8_t golden[] = "\x0b\0\0\0"
                                        "\x0d\0"
                                        "\0"
                                        "\x09\0\0\0\0\0\0\0"
                                        "\x18\0\0\0"
                                        "\x02\0\0\0\0\0\0\0"
                                        "\x03\0\0\0\0\0\0\0"
                                        "\x04\0\0\0"
                                        "\x01\0a\0"
                                        "\0\x40\x05"
                                        "\xac\x02\x80\x01\x80\x80\x01";
        struct segment segment = { .node.key = 2 };
        struct session session = { .node.key = 3 };
        struct buffer *first = test_alloc(sizeof(*first) + 2),
                      second = { .node.key = 309, .extent.offset = 128, .size = 16384 };
        CLEANUP(wire_deinit) struct wire wire = WIRE_WRITER;

        *first = (struct buffer){ .node.key = 9,
                                  .segment = &segment,
                                  .extent.offset = 64,
                                  .size = 5,
                                  .first_hold.session = &session,
                                  .allocator_pid = 4 };
        text_copy(first->label, 2, "a");
        run_write(&wire, &(struct run){ 2, { first, &second } });
        ASSERT_EQ(wire.position, sizeof(golden) - 1);
        ck_assert_mem_eq(wire.data, golden, wire.position);
}

TEST(only_buffers_that_are_alike_make_a_run, .n_loops = 8) {
        struct segment segments[2] = {};
        struct session sessions[2] = {};
        struct buffer *pair[2];
        struct run run = {};
        struct hold other;

        for (size_t i = 0; i < ARRAY_SIZE(pair); i++) {
                pair[i] = test_alloc(sizeof(*pair[i]) + 2);
                *pair[i] = (struct buffer){ .segment = segments,
                                            .first_hold = { .session = sessions,
                                                            .n_references = { 0, 1 } } };
                *pair[i]->label = '\0';
                list_init(&pair[i]->first_hold.buffer_link);
        }
        list_init(&other.buffer_link);

        pair[1]->segment += _i == 1;
        pair[1]->first_hold.session += _i == 2;
        pair[1]->first_hold.n_references[false] += _i == 3;
        pair[1]->first_hold.n_references[true] += _i == 4;
        pair[1]->allocator_pid += _i == 5;
        text_copy(pair[1]->label, 2, _i == 6 ? "a" : "");
        if (_i == 7)
                list_append(&pair[1]->first_hold.buffer_link, &other.buffer_link);
        ASSERT_EQ(run_add(&run, pair[0]), true);
        ASSERT_EQ(run_add(&run, pair[1]), _i == 0);
}
