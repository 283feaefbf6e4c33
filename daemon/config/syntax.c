/* SPDX-License-Identifier: MIT */

/* Splits shmd.conf into headers and assignments. inih cannot: as it is packaged, it cuts lines
 * at 200 bytes, knows no quotes, and does not report a section without keys. */

#include <string.h>

#include "daemon/config/syntax.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define QUOTES "\"'"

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

static int split_header(struct config_line *line, char *header, struct error *error) {
        char *end = strchr(header, ']'), *kind, *argument;

        if (!end)
                return fail(error, -EINVAL, "\"%.80s\" lacks its closing ']'", header);
        if (end[1])
                return fail(error, -EINVAL, "\"%.80s\": a [section] needs a line of its own",
                            header);
        *end = '\0';
        argument = trim(header + 1);
        kind = strsep(&argument, BLANKS);
        line->name = kind;
        line->value = argument ? unquote(trim(argument)) ?: trim(argument) : "";
        return 1;
}

static int split_assignment(struct config_line *line, char *text, struct error *error) {
        char *key = strsep(&text, "=:");

        if (!text)
                return fail(error, -EINVAL, "\"%.80s\" is neither Key=value nor a [section]", key);
        text = trim(text);
        line->name = trim(key);
        line->value = unquote(text);
        if (!line->value)
                return fail(error, -EINVAL, "%.64s=: %.80s opens a quote, and does not end with it",
                            line->name, text);
        return 1;
}

/* Returns 0 at the end of the file. */
static int read_line(FILE *file, struct config_line *line, struct error *error) {
        size_t length = 0;
        int c;

        line->number++;
        /* Were a bare carriage return no line end, such a file could pass as one long comment. */
        while ((c = getc(file)) != EOF && c != '\n' && c != '\r') {
                if (c == '\0')
                        return fail(error, -EINVAL,
                                    "there is a NUL byte: save the file as UTF-8, not UTF-16");
                if (length == sizeof(line->text) - 1)
                        return fail(error, -EINVAL, "the line is longer than %zu bytes", length);
                line->text[length++] = (char)c;
        }
        if (c == '\r' && (c = getc(file)) != '\n')
                ungetc(c, file);
        if (ferror(file))
                return fail_errno(error, "cannot read it: %m");
        line->text[length] = '\0';
        return c != EOF || length > 0;
}

int config_next_line(FILE *file, struct config_line *line, struct error *error) {
        int r;

        while ((r = read_line(file, line, error)) > 0) {
                char *text = line->text;

                /* On any line, since files get concatenated. */
                if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
                        text += strlen(BYTE_ORDER_MARK);
                replace_no_break_spaces(text);
                cut_comment(text);
                text = trim(text);
                line->is_header = *text == '[';
                if (*text)
                        return (line->is_header ? split_header : split_assignment)(line, text,
                                                                                   error);
        }
        return r;
}
