/* SPDX-License-Identifier: MIT */

/* Formats and parses the text of tokens. */

#include <string.h>

#include "proto/messages.h"
#include "proto/token.h"

#define LOCAL_PREFIX "shm1_"
#define FABRIC_PREFIX "shf1_"
#define PREFIX_LENGTH (sizeof(LOCAL_PREFIX) - 1)
#define GROUP_BYTES 5 /* which make eight digits */
#define GROUP_DIGITS 8
#define BYTES_MAX ((TOKEN_TEXT_MAX - PREFIX_LENGTH - 1) / GROUP_DIGITS * GROUP_BYTES)
#define BYTES_ROOM (BYTES_MAX + sizeof(uint64_t)) /* groups are moved as whole words */
#define WHITE_SPACE " \t\r\n"

static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz234567";

static void token_fields(struct wire *wire, struct token_text *token) {
        wire_u64(wire, &token->key);
        wire_raw(wire, token->secret, sizeof(token->secret));
        if (!token->fabric)
                return;
        wire_chars(wire, token->kind, sizeof(token->kind));
        wire_u64(wire, &token->origin);
        wire_u64(wire, &token->segment_size);
        wire_u64(wire, &token->offset);
        wire_u64(wire, &token->size);
        hal_handle_fields(wire, &token->handle);
}

static void encode(uint8_t bytes[BYTES_ROOM], size_t size, char *text) {
        char *end = text + (size * GROUP_DIGITS + GROUP_BYTES - 1) / GROUP_BYTES;

        memset(bytes + size, 0, sizeof(uint64_t));
        for (; text < end; bytes += GROUP_BYTES, text += GROUP_DIGITS) {
                uint64_t bits;

                memcpy(&bits, bytes, sizeof(bits));
                bits = be64toh(bits);
#pragma GCC unroll 8
                for (unsigned i = 0; i < GROUP_DIGITS; i++)
                        text[i] = alphabet[bits >> (59 - 5 * i) & 31];
        }
        *end = '\0';
}

/* A digit's value plus one, and 0 for another character. */
#define DIGITS_2(first, value) [first] = (value) + 1, [(first) + 1] = (value) + 2
#define DIGITS_6(first, value)                                      \
        DIGITS_2(first, value), DIGITS_2((first) + 2, (value) + 2), \
                DIGITS_2((first) + 4, (value) + 4)
static const uint8_t values[UINT8_MAX + 1] = { DIGITS_6('a', 0),  DIGITS_6('g', 6),
                                               DIGITS_6('m', 12), DIGITS_6('s', 18),
                                               DIGITS_2('y', 24), DIGITS_6('2', 26) };

/* Reads digits, and moves *@text past them. Returns the number of bytes, or -EINVAL unless encode()
 * could have written them. */
static int decode(const char **text, uint8_t bytes[BYTES_ROOM]) {
        const uint8_t *digits = (const uint8_t *)*text;

        for (size_t size = 0; size <= BYTES_MAX; size += GROUP_BYTES, digits += GROUP_DIGITS) {
                uint64_t bits = 0, word;
                unsigned n;

#pragma GCC unroll 8
                for (n = 0; n < GROUP_DIGITS; n++) {
                        if (values[digits[n]] == 0)
                                break;
                        bits |= (uint64_t)(values[digits[n]] - 1) << (59 - 5 * n);
                }
                word = htobe64(bits);
                memcpy(bytes + size, &word, sizeof(word));
                if (n == GROUP_DIGITS)
                        continue;

                *text = (const char *)digits + n;
                size += 5 * n / 8;
                return 5 * n % 8 < 5 && bits << (5 * n / 8 * 8) == 0 && size <= BYTES_MAX
                               ? (int)size
                               : -EINVAL;
        }
        return -EINVAL;
}

static const char *skip_white_space(const char *text) {
        return *text > ' ' || !*text ? text : text + strspn(text, WHITE_SPACE);
}

int token_format(struct token_text *token, char ret[TOKEN_TEXT_MAX]) {
        uint8_t bytes[BYTES_ROOM];
        CLEANUP(wire_deinit) struct wire wire = wire_writer(bytes, BYTES_MAX);

        token_fields(&wire, token);
        if (wire.error)
                return wire.error;
        if (wire.position > BYTES_MAX)
                return -E2BIG;
        memcpy(ret, token->fabric ? FABRIC_PREFIX : LOCAL_PREFIX, sizeof(LOCAL_PREFIX));
        encode(bytes, wire.position, ret + PREFIX_LENGTH);
        return 0;
}

/* These two leave @ret alone unless @wire holds just one token. */
static bool read_local(struct wire *wire, struct token_text *ret) {
        if (wire->size != sizeof(ret->key) + sizeof(ret->secret))
                return false;
        ret->fabric = false;
        token_fields(wire, ret);
        return true;
}

static bool read_fabric(struct wire *wire, struct token_text *ret) {
        struct token_text token = { .fabric = true };

        token_fields(wire, &token);
        if (wire->error || wire_has_more(wire) ||
            !range_within(token.offset, token.size, token.segment_size))
                return false;
        *ret = token;
        return true;
}

int token_parse(const char *text, struct token_text *ret, struct error *error) {
        uint8_t bytes[BYTES_ROOM];
        struct wire wire;
        bool is_local;
        int size;

        text = skip_white_space(text);
        is_local = strncmp(text, LOCAL_PREFIX, PREFIX_LENGTH) == 0;
        if (!is_local && strncmp(text, FABRIC_PREFIX, PREFIX_LENGTH) != 0)
                return fail(error, -EINVAL,
                            "that is not a token: tokens start with " LOCAL_PREFIX
                            " or " FABRIC_PREFIX);

        text += PREFIX_LENGTH;
        size = decode(&text, bytes);
        wire = wire_reader(bytes, size < 0 ? 0 : (size_t)size);
        if (*skip_white_space(text) != '\0' ||
            !(is_local ? read_local(&wire, ret) : read_fabric(&wire, ret)))
                return fail(error, -EINVAL,
                            "the token is cut short or mistyped: copy it again, whole");
        return 0;
}

void token_redact(char *text) {
        for (; (text = strstr(text, "sh")); text += 2) {
                if (strncmp(text, LOCAL_PREFIX, PREFIX_LENGTH) != 0 &&
                    strncmp(text, FABRIC_PREFIX, PREFIX_LENGTH) != 0)
                        continue;
                if (strspn(text + PREFIX_LENGTH, alphabet) > TOKEN_SECRET_SIZE)
                        memset(text + PREFIX_LENGTH, '*', strspn(text + PREFIX_LENGTH, alphabet));
        }
}
