/* SPDX-License-Identifier: MIT */
#include "base/text.h"
#include "tests/support/asserts.h"

#define UNTOUCHED 77

TEST(printable_text_is_left_alone) {
        static const char *const samples[] = {
                "",
                "frame 7",
                "a\"b\\c%s",
                "caf\xc3\xa9",
                "\xe6\x9d\x83\xe9\x87\x8d",
                "\xf0\x9f\x98\x80",
                "\xf4\x8f\xbf\xbf",
        };

        for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
                char *copy = format("%s", samples[i]);

                ASSERT(text_is_printable(copy), "sample %zu is refused", i);
                text_sanitize(copy);
                ck_assert_str_eq(copy, samples[i]);
        }
}

TEST(other_bytes_become_question_marks) {
        const char *const samples[][2] = {
                { "a\nb\tc\r", "a?b?c?" },
                { "\x1b[2J", "?[2J" },
                { "\x7f", "?" },
                { "\xc2\x9b", "??" },                  /* CSI as one character */
                { "\xe2\x80\xa8", "???" },             /* line separator */
                { format("\xe2\x80%c", 0xae), "???" }, /* right-to-left override */
                { format("\xe2\x81%c", 0xa6), "???" }, /* left-to-right isolate */
                { "\xc0\xaf", "??" },                  /* overlong */
                { "\xe0\x80\xaf", "???" },             /* likewise */
                { "\xed\xa0\x80", "???" },             /* surrogate */
                { "\xf4\x90\x80\x80", "????" },        /* past U+10FFFF */
                { "\xff\x80", "??" },
                { "\xc3\xa9\xe6\x9d", "\xc3\xa9?\?" }, /* cut short */
        };

        for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
                char *copy = format("%s", samples[i][0]);

                ASSERT(!text_is_printable(copy), "sample %zu is accepted", i);
                text_sanitize(copy);
                ck_assert_str_eq(copy, samples[i][1]);
        }
}

TEST(copies_are_terminated) {
        char text[4];

        ck_assert(text_copy(text, sizeof(text), "abc"));
        ck_assert_str_eq(text, "abc");
        ck_assert(!text_copy(text, sizeof(text), "wxyz"));
        ck_assert_str_eq(text, "wxy");
        ck_assert(!text_copy(text, 1, "a"));
        ck_assert_str_eq(text, "");
}

TEST(numbers_are_digits_only) {
        static const char *const wrong[] = { "", "-1", "+1", " 1", "1 ", "0x10", "1.0", "1k" };
        uint64_t n = UNTOUCHED;

        for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
                ASSERT(parse_u64(wrong[i], &n) == -EINVAL, "\"%s\" is accepted", wrong[i]);
        ASSERT_EQ(parse_u64("18446744073709551616", &n), -ERANGE);
        ASSERT_EQ(n, UNTOUCHED);
        ASSERT_EQ(parse_u64("18446744073709551615", &n), 0);
        ASSERT_EQ(n, UINT64_MAX);
        ASSERT_EQ(parse_u64("010", &n), 0);
        ASSERT_EQ(n, 10);
}

TEST(sizes_have_every_usual_spelling) {
        static const struct {
                const char *text;
                uint64_t bytes;
        } samples[] = {
                { "0", 0 },
                { "4096", 4096 },
                { "12 B", 12 },
                { "4k", 4096 },
                { "4K", 4096 },
                { "3Mi", 3 * MIB },
                { "1.5G", 1536 * MIB },
                { "0.25t", 256 * GIB },
                { "2 GiB", 2 * GIB },
                { "2GB", 2 * GIB },
                { "0.1k", 102 },
                { "1.50000000000000000000000000k", 1536 },
                { "15E", UINT64_C(15) << 60 },
                { "18446744073709551615", UINT64_MAX },
        };

        for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
                struct error error;
                uint64_t bytes = UNTOUCHED;

                ASSERT(parse_size(samples[i].text, &bytes, &error) == 0, "%s", error.text);
                ASSERT_EQ(bytes, samples[i].bytes);
        }
}

TEST(wrong_sizes_are_quoted) {
        static const char *const wrong[] = {
                "",    "G",     "-1",   "1.5", "1.G", ".5G", "1,5G",         "4x",
                "4kk", "4 k b", "0x10", "1e3", "50%", "16E", "17179869184G", "18446744073709551616",
        };

        for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
                struct error error;
                uint64_t bytes = UNTOUCHED;

                ASSERT(parse_size(wrong[i], &bytes, &error) == -EINVAL, "\"%s\" is accepted",
                       wrong[i]);
                ASSERT_CONTAINS(error.text, format("\"%s\"", wrong[i]));
                ASSERT_EQ(bytes, UNTOUCHED);
        }
}

TEST(sizes_are_formatted_for_people) {
        ck_assert_str_eq(format("%s", SIZE_TEXT(0)), "0 B");
        ck_assert_str_eq(format("%s", SIZE_TEXT(1023)), "1023 B");
        ck_assert_str_eq(format("%s", SIZE_TEXT(4 * KIB)), "4 KiB");
        ck_assert_str_eq(format("%s", SIZE_TEXT(MIB - 1)), "1023.9 KiB");
        ck_assert_str_eq(format("%s", SIZE_TEXT(1536 * MIB)), "1.5 GiB");
        ck_assert_str_eq(format("%s", SIZE_TEXT(UINT64_MAX)), "15.9 EiB");
}

TEST(modes_are_octal) {
        static const char *const wrong[] = {
                "", "8", "rw", "-1", "1000", "66 ", "2000000000000000000000"
        };
        uint64_t mode = UNTOUCHED;
        struct error error;

        for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
                ASSERT(parse_mode(wrong[i], &mode, &error) == -EINVAL, "\"%s\" is accepted",
                       wrong[i]);
        ASSERT_EQ(mode, UNTOUCHED);
        ASSERT_EQ(parse_mode("0660", &mode, &error), 0);
        ASSERT_EQ(mode, 0660);
        ASSERT_EQ(parse_mode("777", &mode, &error), 0);
        ASSERT_EQ(mode, 0777);
}

TEST(booleans_have_four_spellings) {
        static const char *const pairs[][2] = {
                { "no", "YES" }, { "False", "true" }, { "off", "On" }, { "0", "1" }
        };

        for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
                ASSERT_EQ(parse_boolean(pairs[i][0]), 0);
                ASSERT_EQ(parse_boolean(pairs[i][1]), 1);
        }
        ASSERT_EQ(parse_boolean(""), -EINVAL);
        ASSERT_EQ(parse_boolean("2"), -EINVAL);
}

TEST(errors_are_one_printable_line) {
        struct error error;

        ASSERT_EQ(fail(&error, -ENOENT, "heap %s: %m", "a\nb"), -ENOENT);
        ASSERT_EQ(error.code, -ENOENT);
        ck_assert_str_eq(error.text, format("heap a?b: %s", strerror(ENOENT)));

        error_format(&error, -EIO, "cannot start: %.8s", error.text);
        ck_assert_str_eq(error.text, "cannot start: heap a?b");

        /* The limit falls inside a character. */
        error_format(&error, -EIO, "%*s\xc3\xa9", ERROR_TEXT_MAX - 2, "");
        ck_assert(strlen(error.text) < ERROR_TEXT_MAX);
        ck_assert(text_is_printable(error.text));
}
