/* SPDX-License-Identifier: MIT */
#pragma once

/* What all fuzz targets share; see README.md. */

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A promise of the code under test. Unlike assert(), it is never compiled out. */
#define REQUIRE(condition)                                                                      \
        do {                                                                                    \
                if (!(condition)) {                                                             \
                        fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
                        abort();                                                                \
                }                                                                               \
        } while (0)

/* Every failure has an errno, and a sentence that is safe to print. */
#define REQUIRE_SENTENCE(code, text) REQUIRE((code) < 0 && *(text) && text_is_printable(text))

/* An input that is read as a row of choices. Past its end, every choice is 0. */
struct input {
        const uint8_t *data;
        size_t size;
};

/* Cuts up to @size bytes off the front. */
static inline struct input take_bytes(struct input *input, size_t size) {
        struct input part = { input->data, min_u64(size, input->size) };

        input->data += part.size;
        input->size -= part.size;
        return part;
}

static inline uint64_t take_integer(struct input *input, size_t size) {
        struct input part = take_bytes(input, size);
        uint64_t value = 0;

        while (part.size > 0)
                value = value << 8 | part.data[--part.size];
        return value;
}

static inline unsigned take_byte(struct input *input) {
        return (unsigned)take_integer(input, 1);
}

/* True for one byte value in @n, and never for 0. */
static inline bool take_chance(struct input *input, unsigned n) {
        return take_byte(input) % n == n - 1;
}

#define TAKE_ONE_OF(input, array) ((array)[take_byte(input) % ARRAY_SIZE(array)])

/* Mostly small numbers and those next to a power of two, but any is possible. */
static inline uint64_t take_number(struct input *input) {
        unsigned choice = take_byte(input);

        if (choice < 64)
                return choice;
        if (choice < 160)
                return UINT64_C(1) << choice % 26;
        if (choice < 224)
                return (UINT64_C(1) << choice % 64) + take_byte(input) % 3 - 1;
        return choice < 248   ? take_integer(input, 2)
               : choice < 255 ? take_integer(input, 8)
                              : UINT64_MAX;
}

/* Overwrites a few of the @size bytes at @bytes with a number, or shifts them by a small one. */
static inline void take_damage(struct input *input, uint8_t *bytes, size_t size) {
        size_t at = size ? take_integer(input, size > 256 ? 2 : 1) % size : 0;
        unsigned how = take_byte(input);
        size_t width = min_u64(1U << how % 4, size - at);
        uint64_t value = take_number(input);
        uint64_t old = take_integer(&(struct input){ bytes + at, width }, width);

        if (how & 4)
                value = how & 8 ? old - value : old + value;
        for (size_t i = 0; i < width; i++)
                bytes[at + i] = (uint8_t)(value >> 8 * i);
}
