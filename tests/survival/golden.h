/* SPDX-License-Identifier: MIT */

/* Comparing what a stored format's writer makes with the bytes that it must always make. */

#pragma once

#include <stdio.h>

#include "proto/wire.h"
#include "tests/support/asserts.h"

/* Spaces in @golden are for the reader. */
static inline void assert_bytes(struct wire *wire, const char *golden) {
        char *hex = test_alloc(2 * wire->position + 1), *expected = format("%s", golden);
        char *end = expected;

        for (; *golden; golden++)
                if (*golden != ' ')
                        *end++ = *golden;
        *end = '\0';
        for (size_t i = 0; i < wire->position; i++)
                snprintf(hex + 2 * i, 3, "%02x", wire->data[i]);
        ck_assert_str_eq(hex, expected);
}
