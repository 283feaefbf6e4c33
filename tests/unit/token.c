/* SPDX-License-Identifier: MIT */
#include "proto/token.h"
#include "tests/support/asserts.h"

/* The fields of sample(), little-endian, in the base 32 of RFC 4648. */
static const char *const golden[] = {
        "shm1_badqmbieambacaabaibqibiga4eascqlbqgq4dy",
        "shf1_"
        "badqmbieambacaabaibqibiga4eascqlbqgq4dygabqxgy3fnzsaaaiaaaaaaaaaaaabaaaaaaaaaaacaaaaaaaaaa"
        "aagaaaaaaaaaaaaiaaaaahba",
};

static struct token_text sample(bool fabric) {
        struct token_text token = { .key = 0x0102030405060708 };

        if (fabric)
                token = (struct token_text){ .key = token.key,
                                             .fabric = true,
                                             .kind = "ascend",
                                             .origin = 1,
                                             .segment_size = 4096,
                                             .offset = 2,
                                             .size = 3,
                                             .handle = { .size = 2, .bytes = { 7, 8 } } };
        for (uint8_t i = 0; i < TOKEN_SECRET_SIZE; i++)
                token.secret[i] = i;
        return token;
}

static const char *formatted(struct token_text token) {
        char *text = test_alloc(TOKEN_TEXT_MAX);

        ASSERT_EQ(token_format(&token, text), 0);
        return text;
}

static struct token_text parsed(const char *text) {
        struct token_text token;
        struct error error;

        ASSERT(token_parse(text, &token, &error) == 0, "%s: %s", text, error.text);
        return token;
}

static void assert_malformed(const char *text) {
        struct token_text token = { .key = 77 };
        struct error error;

        ASSERT(token_parse(text, &token, &error) == -EINVAL, "\"%s\" is accepted", text);
        ASSERT_EQ(token.key, 77);
        ASSERT(strlen(text) < 16 || !strstr(error.text, text + 8), "the error quotes the token");
}

TEST(tokens_match_their_golden_text, .n_loops = 2) {
        ck_assert_str_eq(formatted(sample(_i)), golden[_i]);
        ck_assert_str_eq(formatted(parsed(golden[_i])), golden[_i]);
        ck_assert_str_eq(formatted(parsed(format(" \t%s\r\n", golden[_i]))), golden[_i]);
}

TEST(handles_of_every_size_fit) {
        struct token_text token = sample(true), copy;
        uint64_t seed = test_seed(3);

        memset(token.kind, 'k', sizeof(token.kind) - 1);
        for (size_t i = 0; i < HAL_HANDLE_MAX; i++)
                token.handle.bytes[i] = (uint8_t)random_below(&seed, 256);
        for (uint32_t size = 0; size <= HAL_HANDLE_MAX; size++) {
                token.handle.size = size;
                copy = parsed(formatted(token));
                ASSERT_EQ(copy.handle.size, size);
                ASSERT_EQ(copy.handle.fd, -1);
                ck_assert_mem_eq(copy.handle.bytes, token.handle.bytes, size);
        }
}

TEST(damaged_tokens_are_refused, .n_loops = 2) {
        const char *whole = golden[_i];

        for (int n = 0; n < (int)strlen(whole); n++) {
                assert_malformed(format("%.*s", n, whole));
                assert_malformed(format("%.*s!%s", n, whole, whole + n + 1));
        }
        assert_malformed(format("%sa", whole));
        assert_malformed(format("%s %s", whole, whole));
        assert_malformed(format("%s%s", whole, (char *)memset(test_alloc(5001), 'a', 5000)));
}

TEST(no_two_texts_mean_the_same_token) {
        const char *whole = golden[0];

        for (const char *last = "abcdefghijklmnopqrstuvwxyz234567"; *last; last++) {
                const char *text = format("%.*s%c", (int)strlen(whole) - 1, whole, *last);
                struct token_text token;
                struct error error;

                if (token_parse(text, &token, &error) == 0)
                        ck_assert_str_eq(formatted(token), text);
        }
}

TEST(fabric_buffer_must_lie_in_its_segment) {
        struct token_text token = sample(true);

        token.size = token.segment_size - token.offset + 1;
        assert_malformed(formatted(token));
        token.size = UINT64_MAX;
        assert_malformed(formatted(token));
}
