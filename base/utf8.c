/* SPDX-License-Identifier: MIT */

/* Decodes UTF-8, and tells which characters are safe to print. */

#include "base/utf8.h"

bool character_is_control(uint32_t c) {
        return c < 0x20 || (c >= 0x7f && c <= 0x9f) ||
               (c >= 0x2028 && c <= 0x202e) || /* line separators and direction overrides */
               (c >= 0x2066 && c <= 0x2069);   /* direction isolates */
}

size_t text_decode(const char *text, uint32_t *ret) {
        static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
        const uint8_t *bytes = (const uint8_t *)text;
        size_t length;
        uint32_t c;

        *ret = bytes[0];
        if (bytes[0] < 0x80)
                return 1;
        if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
                return 0;

        length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
        c = bytes[0] & (0x7fU >> length);
        for (size_t i = 1; i < length; i++) {
                if ((bytes[i] & 0xc0) != 0x80)
                        return 0;
                c = c << 6 | (bytes[i] & 0x3f);
        }
        if (c < smallest[length] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
                return 0;
        *ret = c;
        return length;
}

/* The length of the printable character at @text, or 0. */
static size_t printable_length(const char *text) {
        uint32_t c;
        size_t length = text_decode(text, &c);

        return character_is_control(c) ? 0 : length;
}

bool text_is_utf8(const char *text) {
        size_t length = 1;

        for (uint32_t c; length > 0 && *text; text += length)
                length = (uint8_t)*text < 0x80 ? 1 : text_decode(text, &c);
        return length > 0;
}

bool text_is_printable(const char *text) {
        while (*text) {
                size_t length = *text >= ' ' && *text <= '~' ? 1 : printable_length(text);

                if (length == 0)
                        return false;
                text += length;
        }
        return true;
}

void text_sanitize(char *text) {
        while (*text) {
                size_t length = printable_length(text);

                if (length == 0)
                        *text++ = '?';
                text += length;
        }
}
