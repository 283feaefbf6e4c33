/* SPDX-License-Identifier: MIT */

/* Measures and wraps text, by the locale's idea of each character's width. */

#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "client/shmctl/format.h"
#include "client/shmctl/width.h"

#define ESCAPE_WIDTH (sizeof("\\xff") - 1)
#define PROSE_WIDTH_MIN 20

/* Returns the length of the first character, or 0 if the locale cannot show it. */
static size_t decode(const char *text, size_t *width) {
        wchar_t character = 0;
        size_t length = 1;
        int columns = 1;

        if (*text < ' ' || *text > '~') {
                length = mbrtowc(&character, text, strnlen(text, MB_CUR_MAX), &(mbstate_t){});
                columns = length <= MB_CUR_MAX ? wcwidth(character) : -1;
        }
        *width += columns < 0 ? ESCAPE_WIDTH : (size_t)columns;
        return columns < 0 ? 0 : length;
}

size_t measure_character(const char *text, size_t *width) {
        return decode(text, width) ?: 1;
}

size_t measure_text(const char *text, size_t length) {
        size_t width = 0;

        for (size_t i = 0; i < length && text[i];)
                i += measure_character(text + i, &width);
        return width;
}

size_t escape_unshowable(char *copy, const char *text) {
        size_t size = 0, width = 0;

        while (*text) {
                size_t length = decode(text, &width);

                if (copy && length == 0)
                        snprintf(copy + size, ESCAPE_WIDTH + 1, "\\x%02x", (unsigned char)*text);
                else if (copy)
                        *(char *)mempcpy(copy + size, text, length) = '\0';
                size += length ?: ESCAPE_WIDTH;
                text += length ?: 1;
        }
        return size;
}

size_t first_line_length(const char *text, size_t limit, const char *const breaks[]) {
        size_t full = 0, width = 0;

        while (text[full]) {
                size_t n = measure_character(text + full, &width);

                /* Even a locale that cannot show a character must not split it. */
                if (width > limit && full > 0 && (text[full] & 0xc0) != 0x80)
                        break;
                full += n;
        }
        for (; text[full] && *breaks; breaks++) {
                if (text[full] == ' ' && strchr(*breaks, ' '))
                        return full;
                for (size_t length = full; length > 0; length--)
                        if (strchr(*breaks, text[length - 1]))
                                return length;
        }
        return full;
}

void print_wrapped(size_t column, size_t indent, const char *text) {
        size_t width = terminal_width();

        for (;; column = indent) {
                size_t limit = max_u64(width, column + PROSE_WIDTH_MIN) - column,
                       length = first_line_length(text, limit, (const char *[]){ " ", NULL });

                while (length > 1 && text[length - 1] == ' ')
                        length--;
                printf("%.*s\n", (int)length, text);
                text += length + strspn(text + length, " ");
                if (!*text)
                        return;
                printf("%*s", (int)indent, "");
        }
}
