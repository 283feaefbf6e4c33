/* SPDX-License-Identifier: MIT */

/* The marks around C names in a sentence: only bindings see them, and only authors make them. */

#include "proto/messages.h"
#include "tests/support/asserts.h"

#define M ERROR_MARK

static void assert_sentence(const struct error *error, const char *plain, const char *marked) {
        char text[ERROR_TEXT_MAX + ERROR_MARKS_MAX];

        error_copy_marked(error, text);
        ck_assert_str_eq(error->text, plain);
        ck_assert_str_eq(text, marked);
}

TEST(only_the_formats_backquotes_become_marks) {
        struct error error;

        fail(&error, -ENOENT, "no \"%s\": use `SHMC_%s`", "`SHMC_HOLD`", "BUILD");
        assert_sentence(&error, "no \"`SHMC_HOLD`\": use SHMC_BUILD",
                        "no \"`SHMC_HOLD`\": use " M "SHMC_BUILD" M);
        fail(&error, -ENOENT, "no %s", M "x" M);
        assert_sentence(&error, "no ?x?", "no ?x?");
}

TEST(appending_keeps_the_marks_of_both_and_drops_those_past_the_cut) {
        struct error error;
        char *filler = format("%*s", ERROR_TEXT_MAX - 3, "");

        fail(&error, -EINVAL, "`a`");
        error_append(&error, " or `b`");
        assert_sentence(&error, "a or b", M "a" M " or " M "b" M);

        fail(&error, -EINVAL, "%s", filler);
        error_append(&error, "or `b`");
        assert_sentence(&error, format("%sor", filler), format("%sor", filler));
}

TEST(marks_cross_the_wire_beside_the_text) {
        CLEANUP(wire_deinit) struct wire out = WIRE_WRITER;
        struct error sent, received;
        struct msg_result result;
        struct wire in;

        fail(&sent, -EBUSY, "\"%s\" is busy: set `wait_usec`", "`x`");
        proto_put_failure(&out, &sent);

        in = wire_reader(out.data, out.position);
        ASSERT_EQ(proto_read_result(&in, &received), -EBUSY);
        assert_sentence(&received, sent.text, "\"`x`\" is busy: set " M "wait_usec" M);

        /* As the library of version 0.1 reads it. */
        in = wire_reader(out.data, out.position);
        ASSERT_EQ(wire_record(&in, msg_result, &result), 0);
        ck_assert_str_eq(result.text, "\"`x`\" is busy: set wait_usec");
        ASSERT(!wire_has_more(&in), "the marks lie outside the record");
}
