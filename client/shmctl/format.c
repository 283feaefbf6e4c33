/* SPDX-License-Identifier: MIT */

/* Formats sizes, times, owners and bars, and asks the terminal what it can show. */

#include <grp.h>
#include <inttypes.h>
#include <langinfo.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "client/shmctl/format.h"

#define BAR_WIDTH 10

bool terminal_is_capable(void) {
        const char *terminal = getenv("TERM");

        return isatty(STDOUT_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
}

const char *color(const char *code) {
        return terminal_is_capable() && text_is_empty(getenv("NO_COLOR")) ? code : "";
}

bool terminal_has_unicode(void) {
        return strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
}

struct terminal_size terminal_size(int fd) {
        struct winsize window = {};

        ioctl(fd, TIOCGWINSZ, &window);
        return (struct terminal_size){ window.ws_col ?: 80, window.ws_row ?: 24 };
}

size_t terminal_width(void) {
        uint64_t width;

        if (parse_u64(getenv("COLUMNS") ?: "", &width) >= 0 && width > 0)
                return width;
        return isatty(STDOUT_FILENO) ? terminal_size(STDOUT_FILENO).width : SIZE_MAX;
}

static PRINTF(3, 0) void format_printable(char *text, size_t size, const char *format,
                                          va_list arguments) {
        vsnprintf(text, size, format, arguments);
        text_sanitize(text);
}

struct word format_word(const char *format, ...) {
        struct word word;
        va_list arguments;

        va_start(arguments, format);
        format_printable(word.text, sizeof(word.text), format, arguments);
        va_end(arguments);
        return word;
}

const char *format_into(char *text, size_t size, const char *format, ...) {
        va_list arguments;

        va_start(arguments, format);
        format_printable(text, size, format, arguments);
        va_end(arguments);
        return text;
}

struct word format_number(uint64_t n) {
        return format_word("%" PRIu64, n);
}

struct word format_bytes(uint64_t bytes) {
        struct size_text size = format_size(bytes);
        int n_digits = (int)strcspn(size.text, " ");

        return format_word("%.*s%c", n_digits, size.text, size.text[n_digits + 1]);
}

struct word format_duration(uint64_t usec) {
        uint64_t seconds = usec / USEC_PER_SEC, minutes = seconds / 60, hours = minutes / 60;

        if (hours >= 24)
                return format_word("%" PRIu64 "d %" PRIu64 "h", hours / 24, hours % 24);
        if (hours > 0)
                return format_word("%" PRIu64 "h %" PRIu64 "min", hours, minutes % 60);
        if (minutes > 0)
                return format_word("%" PRIu64 "min %" PRIu64 "s", minutes, seconds % 60);
        return format_word("%" PRIu64 "s", seconds);
}

struct word format_age(uint64_t usec) {
        struct word age = format_duration(usec);

        age.text[strcspn(age.text, " ")] = '\0';
        return age;
}

struct word format_user(uint32_t uid) {
        const struct passwd *entry = getpwuid(uid);

        return entry ? format_word("%s", entry->pw_name) : format_number(uid);
}

struct word format_group(uint32_t gid) {
        const struct group *entry = getgrgid(gid);

        return entry ? format_word("%s", entry->gr_name) : format_number(gid);
}

struct bar_symbols bar_symbols(void) {
        if (terminal_has_unicode())
                return (struct bar_symbols){ "█", "▒", "·" };
        return (struct bar_symbols){ "#", "=", "." };
}

/* Rounds so that a little is not drawn as empty, nor nearly full as full. */
static unsigned count_cells(uint64_t amount, uint64_t limit) {
        if (amount == 0)
                return 0;
        if (amount >= limit)
                return BAR_WIDTH;
        return (unsigned)max_u64(1, (uint64_t)((unsigned __int128)amount * BAR_WIDTH / limit));
}

struct word format_bar(uint64_t used, uint64_t reserved, uint64_t limit) {
        unsigned n_used = count_cells(used, limit), n_reserved = count_cells(reserved, limit);
        struct bar_symbols symbols = bar_symbols();
        struct word bar;
        char *end = bar.text;

        for (unsigned i = 0; i < BAR_WIDTH; i++)
                end = stpcpy(end, i < n_used       ? symbols.used
                                  : i < n_reserved ? symbols.reserved
                                                   : symbols.left);
        return bar;
}

struct word format_bar_key(void) {
        struct bar_symbols symbols = bar_symbols();

        return format_word("%s used  %s reserved  %s left", symbols.used, symbols.reserved,
                           symbols.left);
}
