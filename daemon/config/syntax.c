/* SPDX-License-Identifier: MIT */
#include <ini.h>
#include <string.h>

#include "base/text.h"
#include "daemon/config/syntax.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define QUOTES "\"'"
#define LINE_LENGTH_MAX 4096

struct scanner {
        FILE *file;
        const struct config_handlers *handlers;
        void *userdata;
        struct error *error;
        int result;

        unsigned *line;
        char text[LINE_LENGTH_MAX]; /* of that line */
        char *assignment;           /* within it, while inih has not called back */
        const char *copy;           /* inih's, which may be cut short */
};

static char *trim(char *text) {
        size_t length;

        text += strspn(text, BLANKS);
        for (length = strlen(text); length > 0 && strchr(BLANKS, text[length - 1]); length--)
                text[length - 1] = '\0';
        return text;
}

/* Text that was copied from a web page has these, and they look like any other. */
static void replace_no_break_spaces(char *text) {
        while ((text = strstr(text, NO_BREAK_SPACE))) {
                *text++ = ' ';
                memmove(text, text + 1, strlen(text));
        }
}

/* A comment starts with '#' or ';': first on the line, or after a blank, a header or a quoted
 * value. A quote opens only where a word starts, so an apostrophe within one hides no comment. */
static void cut_comment(char *text) {
        bool word_starts = true, may_start = true;

        for (char *p = text; *p; p++) {
                char *closing = word_starts && strchr(QUOTES, *p) ? strchr(p + 1, *p) : NULL;

                if (may_start && strchr("#;", *p)) {
                        *p = '\0';
                        return;
                }
                p = closing ?: p;
                word_starts = strchr(BLANKS "=", *p);
                may_start = closing || strchr(BLANKS, *p) ||
                            (*p == ']' && text[strspn(text, BLANKS)] == '[');
        }
}

/* Returns NULL for a quote that is not closed at the end. */
static char *unquote(char *text) {
        size_t length = strlen(text);

        if (length == 0 || !strchr(QUOTES, text[0]))
                return text;
        if (strchr(text + 1, text[0]) != text + length - 1)
                return NULL;
        text[length - 1] = '\0';
        return text + 1;
}

static int scan_header(struct scanner *scanner, char *header) {
        char *end = strchr(header, ']'), *kind, *argument;

        if (!end)
                return fail(scanner->error, -EINVAL, "\"%.80s\" lacks its closing ']'", header);
        if (end[1])
                return fail(scanner->error, -EINVAL,
                            "\"%.80s\": a [section] needs a line of its own", header);
        *end = '\0';
        kind = trim(header + 1);
        argument = kind + strcspn(kind, BLANKS);
        if (*argument)
                *argument++ = '\0';
        argument = trim(argument);
        return scanner->handlers->section(scanner->userdata, kind, unquote(argument) ?: argument);
}

/* inih knows no quotes and has a short buffer, so the value is taken from the line itself. */
static int on_key(void *userdata, const char *section, const char *key, const char *start) {
        struct scanner *scanner = userdata;
        char *raw = trim(TAKE(scanner->assignment) + (start - scanner->copy));
        const char *value = unquote(raw);

        if (value)
                scanner->result = scanner->handlers->assignment(scanner->userdata, key, value);
        else
                scanner->result =
                        fail(scanner->error, -EINVAL,
                             "%.64s=: %.80s opens a quote, and does not end with it", key, raw);
        return scanner->result >= 0;
}

/* Returns 0 at the end of the file. */
static int read_line(struct scanner *scanner) {
        size_t length = 0;
        int c;

        ++*scanner->line;
        while ((c = getc(scanner->file)) != EOF && c != '\n') {
                if (c == '\0')
                        return fail(scanner->error, -EINVAL,
                                    "there is a NUL byte: save the file as UTF-8, not UTF-16");
                if (length == sizeof(scanner->text) - 1)
                        return fail(scanner->error, -EINVAL, "the line is longer than %zu bytes",
                                    length);
                scanner->text[length++] = (char)c;
                /* Otherwise a file with bare carriage returns could pass as one long comment. */
                if (c == '\r') {
                        c = getc(scanner->file);
                        if (c != '\n')
                                ungetc(c, scanner->file);
                        break;
                }
        }
        if (ferror(scanner->file))
                return fail_errno(scanner->error, "cannot read it: %m");
        scanner->text[length] = '\0';
        return c != EOF || length > 0;
}

/* Returns 1 with a line for inih. Headers are dealt with here, because inih shortens long ones and
 * does not report a section without keys; so is indentation, which it takes for continuation. */
static int next_assignment(struct scanner *scanner) {
        int r;

        if (scanner->assignment)
                return fail(scanner->error, -EINVAL,
                            "\"%.80s\" is neither Key=value nor a [section]", scanner->assignment);

        while ((r = read_line(scanner)) > 0) {
                char *text = scanner->text;

                /* On any line, since files get concatenated. */
                if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
                        text += strlen(BYTE_ORDER_MARK);
                replace_no_break_spaces(text);
                cut_comment(text);
                text = trim(text);
                if (*text == '[') {
                        r = scan_header(scanner, text);
                        if (r < 0)
                                return r;
                } else if (*text) {
                        scanner->assignment = text;
                        return 1;
                }
        }
        return r;
}

static char *feed_inih(char *line, int size, void *userdata) {
        struct scanner *scanner = userdata;

        if (scanner->result >= 0)
                scanner->result = next_assignment(scanner);
        if (scanner->result <= 0)
                return NULL;
        /* Given a full buffer, inih would ask for the rest of the line. */
        text_copy(line, (size_t)size - 2, scanner->assignment);
        scanner->copy = line;
        return line;
}

int config_scan(FILE *file, const struct config_handlers *handlers, void *userdata, unsigned *line,
                struct error *error) {
        struct scanner scanner = { .file = file,
                                   .handlers = handlers,
                                   .userdata = userdata,
                                   .error = error,
                                   .line = line };
        int r;

        *line = 0;
        r = ini_parse_stream(feed_inih, &scanner, on_key, &scanner);
        if (scanner.result < 0)
                return scanner.result;
        return r == 0 ? 0 : fail_oom(error);
}
