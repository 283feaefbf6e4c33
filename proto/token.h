/* SPDX-License-Identifier: MIT */

/* The text of a token: a prefix that holds the format's version, and fields in base 32. */

#pragma once

#include "hal/hal.h"

#define TOKEN_TEXT_MAX 512
#define TOKEN_SECRET_SIZE 16

struct token_text {
        uint64_t key; /* finds the token, so that the secret can be compared in constant time */
        uint8_t secret[TOKEN_SECRET_SIZE];

        /* Another server has no record of the buffer, so a fabric token describes it. For any
         * other, what follows the flag is not set, since that would take longer than the rest. */
        bool fabric;
        char kind[16];
        uint64_t origin; /* tells the exporting server from all others */
        uint64_t segment_size, offset, size;
        struct hal_handle handle;
};

int token_format(struct token_text *token, char ret[TOKEN_TEXT_MAX]);
/* Blanks out whatever looks like a token in @text. */
void token_redact(char *text);
/* White space around @text is ignored. The error never quotes it. */
int token_parse(const char *text, struct token_text *ret, struct error *error);
