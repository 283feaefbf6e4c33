/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/shmctl/io.h"
#include "client/shmctl/listing.h"
#include "client/shmctl/width.h"

/* A table is printed in parts of this many rows, so that its memory does not grow with it. */
#define PART_ROWS 1024

/* A row that waits to be sorted. */
struct held_row {
        uint64_t number, position;
        const char *color;
        char texts[]; /* the rank's, and then the cells or the JSON */
};

static int add_column(struct libscols_table *table, const struct column *column) {
        int flags = (column->flags & COLUMN_NUMBER ? SCOLS_FL_RIGHT : 0) |
                    (column->flags & COLUMN_WRAPS ? SCOLS_FL_WRAP : 0) |
                    (column->flags & COLUMN_OPTIONAL ? SCOLS_FL_HIDDEN : 0);
        struct libscols_column *added = scols_table_new_column(table, column->heading, 0, flags);

        return added ? scols_cell_set_color(scols_column_get_header(added), COLOR_HEADING)
                     : -ENOMEM;
}

int listing_init(struct listing *listing, struct shmctl *ctl, const struct column columns[]) {
        *listing = (struct listing){ .ctl = ctl, .file = stdout, .fit.width = terminal_width() };
        if (ctl->json)
                return 0;

        listing->table = scols_new_table();
        if (!listing->table)
                return fail_oom(&ctl->error);
        scols_table_enable_colors(listing->table, terminal_has_colors());
        scols_table_enable_noheadings(listing->table, !ctl->legend);
        scols_table_set_termforce(listing->table, SCOLS_TERMFORCE_NEVER);
        /* It would escape the backslash of each \x too, which many units have in their names. */
        scols_table_enable_noencoding(listing->table, true);

        for (; columns->heading; columns++)
                if (add_column(listing->table, columns) < 0)
                        return fail_oom(&ctl->error);
        return 0;
}

void listing_done(struct listing *listing) {
        scols_unref_table(TAKE(listing->table));
        ARRAY_FOREACH (row, &listing->held)
                free(*row);
        free(TAKE(listing->held.items));
}

static int print_rows(struct listing *listing) {
        int r = table_fit(listing->table, &listing->fit);

        scols_table_set_stream(listing->table, listing->file);
        if (r >= 0)
                r = scols_print_table(listing->table);
        if (r < 0)
                return fail(&listing->ctl->error, r, "cannot print the table: %m");
        scols_table_remove_lines(listing->table);
        scols_table_enable_noheadings(listing->table, true);
        return 0;
}

static void show_column(struct libscols_table *table, size_t i) {
        struct libscols_column *column = scols_table_get_column(table, i);

        scols_column_set_flags(column, scols_column_get_flags(column) & ~SCOLS_FL_HIDDEN);
}

static int print_part(struct listing *listing) {
        /* Once the heading is out, no column can be added. */
        for (size_t i = 0; i < scols_table_get_ncols(listing->table); i++)
                show_column(listing->table, i);
        listing->fit.in_parts = true;
        return print_rows(listing) ?: flush_stdout(&listing->ctl->error);
}

static int put_row(struct listing *listing, const char *color, const char *const cells[]) {
        struct libscols_line *line;

        if (scols_table_get_nlines(listing->table) == PART_ROWS && print_part(listing) < 0)
                return listing->ctl->error.code;
        line = scols_table_new_line(listing->table, NULL);
        if (!line || (color && scols_line_set_color(line, color) < 0))
                return fail_oom(&listing->ctl->error);

        for (size_t i = 0; i < scols_table_get_ncols(listing->table); i++) {
                bool empty = text_is_empty(cells[i]);
                /* A dash keeps the fields in place for awk and for the eye. */
                char *text = escape_unshowable(empty ? "-" : cells[i]);

                if (!text || scols_line_refer_data(line, i, text) < 0)
                        return fail_oom(&listing->ctl->error);
                if (!empty)
                        show_column(listing->table, i);
        }
        listing->n_rows++;
        return 0;
}

static int print_json(struct shmctl *ctl, const char *before, const char *text, const char *after) {
        if (printf("%s%s%s", before, text, after) < 0)
                return fail_errno(&ctl->error, "cannot write to standard output: %m");
        return 0;
}

static int put_json(struct listing *listing, const char *text) {
        return print_json(listing->ctl, listing->n_rows++ == 0 ? "[\n  " : ",\n  ", text, "");
}

static bool is_sorted(const struct listing *listing) {
        return listing->ctl->selection.sort != SORT_NONE || listing->ctl->selection.reverse;
}

static int hold_row(struct listing *listing, const char *color, const char *const texts[],
                    size_t n) {
        const char *key = listing->rank.text ?: "";
        size_t size = strlen(key) + 1;
        CLEANUP_FREE struct held_row *row = NULL;
        char *end;

        for (size_t i = 0; i < n; i++)
                size += strlen(texts[i] ?: "") + 1;
        row = malloc(sizeof(*row) + size);
        if (!row)
                return fail_oom(&listing->ctl->error);
        *row = (struct held_row){ listing->rank.number, listing->held.n, color };
        end = stpcpy(row->texts, key);
        for (size_t i = 0; i < n; i++)
                end = stpcpy(end + 1, texts[i] ?: "");
        return ARRAY_APPEND(&listing->held, TAKE(row)) ? 0 : fail_oom(&listing->ctl->error);
}

static int compare_rows(const void *left, const void *right) {
        const struct held_row *a = *(struct held_row *const *)left,
                              *b = *(struct held_row *const *)right;

        return strverscmp(a->texts, b->texts) ?: compare_u64(a->number, b->number) ?: compare_u64(a->position, b->position);
}

static int put_held_rows(struct listing *listing) {
        size_t n_cells = listing->table ? scols_table_get_ncols(listing->table) : 0,
               n = listing->held.n;
        int r = 0;

        ARRAY_SORT(&listing->held, compare_rows);
        for (size_t i = 0; r >= 0 && i < n; i++) {
                const struct held_row *row =
                        listing->held.items[listing->ctl->selection.reverse ? n - 1 - i : i];
                const char *cells[TABLE_COLUMNS_MAX] = { strchr(row->texts, '\0') + 1 };

                for (size_t j = 1; j < n_cells; j++)
                        cells[j] = strchr(cells[j - 1], '\0') + 1;
                r = listing->table ? put_row(listing, row->color, cells)
                                   : put_json(listing, cells[0]);
        }
        return r;
}

int listing_add_row(struct listing *listing, const char *color, const char *const cells[]) {
        if (is_sorted(listing))
                return hold_row(listing, color, cells, scols_table_get_ncols(listing->table));
        return put_row(listing, color, cells);
}

static char *object_to_text(json_t *object) {
        char *text = object ? json_dumps(object, 0) : NULL;

        /* jansson escapes only ASCII's controls, and a terminal obeys others too. */
        if (text && !text_is_printable(text)) {
                free(text);
                text = json_dumps(object, JSON_ENSURE_ASCII);
        }
        json_decref(object);
        return text;
}

int listing_add_object(struct listing *listing, json_t *object) {
        CLEANUP_FREE char *text = object_to_text(object);

        if (!text)
                return fail_oom(&listing->ctl->error);
        return is_sorted(listing) ? hold_row(listing, NULL, (const char *[]){ text }, 1)
                                  : put_json(listing, text);
}

int listing_finish(struct listing *listing, const char *noun) {
        struct shmctl *ctl = listing->ctl;
        int r = put_held_rows(listing);

        if (r < 0)
                return r;
        if (ctl->json) {
                puts(listing->n_rows == 0 ? "[]" : "\n]");
        } else if (listing->n_rows > 0) {
                r = print_rows(listing);
                if (r < 0)
                        return r;
                if (ctl->legend && noun)
                        printf("\n%" PRIu64 " %s%s listed.\n", listing->n_rows, noun,
                               plural(listing->n_rows));
        } else if (ctl->legend && noun) {
                printf("No %ss.\n", noun);
        }
        return flush_stdout(&ctl->error);
}

int print_object(struct shmctl *ctl, json_t *object) {
        CLEANUP_FREE char *text = object_to_text(object);

        if (!ctl->json)
                return 0;
        return text ? print_json(ctl, "", text, "\n") : fail_oom(&ctl->error);
}
