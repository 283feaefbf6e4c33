/* SPDX-License-Identifier: MIT */

/* Lays out tables. libsmartcols would narrow every wrapping column alike, however short, and break
 * names in the middle; correcting that takes more code than printing the cells. */

#include <string.h>

#include "client/shmctl/memory.h"
#include "client/shmctl/table.h"
#include "client/shmctl/width.h"

#define WRAPPED_WIDTH_MIN 6
/* Wider columns are not kept for later parts, or one long name would pad a million rows. */
#define KEPT_WIDTH_MAX 64

struct table_row *table_make_row(struct table *table, const char *row_color,
                                 const struct cell cells[]) {
        struct table_row *row;
        size_t size = 0;
        char *end;

        for (const struct cell *cell = cells; cell->heading; cell++)
                size += escape_unshowable(NULL, cell->text ?: "") + sizeof("-");
        row = or_exit(malloc(sizeof(*row) + size));
        row->color = row_color;
        end = row->texts;

        for (table->n_columns = 0; cells->heading; cells++) {
                struct column *column = &table->columns[table->n_columns++];

                column->heading = cells->heading;
                column->flags = cells->flags;
                column->is_shown |=
                        !text_is_empty(cells->text) || !(cells->flags & COLUMN_OPTIONAL);
                /* A dash keeps the fields in place for awk and for the eye. */
                end += escape_unshowable(end, text_is_empty(cells->text) ? "-" : cells->text) + 1;
        }
        return row;
}

static void split_row(const struct table *table, const struct table_row *row, const char *ret[]) {
        for (size_t i = 0; i < table->n_columns; i++)
                ret[i] = i == 0 ? row->texts : strchr(ret[i - 1], '\0') + 1;
}

static void measure_cells(struct table *table, const char *const cells[]) {
        for (size_t i = 0; i < table->n_columns; i++)
                table->columns[i].widest =
                        max_u64(table->columns[i].widest, measure_text(cells[i], SIZE_MAX));
}

/* Narrows the widest column that wraps, until the table fits or none can be narrowed. */
static void find_widths(const struct table *table, size_t widths[]) {
        size_t total = 0;

        for (size_t i = 0; i < table->n_columns; i++) {
                widths[i] = table->columns[i].is_shown ? table->columns[i].widest : 0;
                total += widths[i] + (i > 0 && widths[i] > 0);
        }
        for (; total > table->width; total--) {
                size_t *widest = NULL;

                for (size_t i = 0; i < table->n_columns; i++) {
                        size_t least =
                                max_u64(WRAPPED_WIDTH_MIN, strlen(table->columns[i].heading));

                        if (table->columns[i].flags & COLUMN_WRAPS &&
                            widths[i] > max_u64(least, widest ? *widest : 0))
                                widest = &widths[i];
                }
                if (!widest)
                        break;
                --*widest;
        }
}

/* Prints what fits of each cell, and moves past that. Returns whether any has text left. */
static bool print_line(const struct table *table, const size_t widths[], const char *start,
                       const char *cells[]) {
        static const char *const breaks[] = { ",", " :", NULL }, *const anywhere[] = { NULL };
        size_t n = table->n_columns;
        bool has_more = false;

        while (n > 0 && widths[n - 1] == 0)
                n--;
        for (size_t i = 0; i < n; i++) {
                const char *text = cells[i], *mark = "";
                bool is_number = table->columns[i].flags & COLUMN_NUMBER;
                size_t length, padding;

                if (widths[i] == 0)
                        continue;
                length = first_line_length(text, widths[i], breaks);
                if (text[length] && table->crops) {
                        length = first_line_length(text, widths[i] - 1, anywhere);
                        mark = terminal_has_unicode() ? "…" : "~";
                }
                padding = widths[i] - min_u64(widths[i], measure_text(text, length) + !!*mark);
                fprintf(table->file, "%s%s%*s%.*s%s%*s%s", i > 0 ? " " : "", start,
                        is_number ? (int)padding : 0, "", (int)length, text, mark,
                        is_number || i == n - 1 ? 0 : (int)padding, "", *start ? COLOR_END : "");
                cells[i] = *mark ? "" : text + length + strspn(text + length, " ");
                has_more |= *cells[i] != '\0';
        }
        fputc('\n', table->file);
        return has_more;
}

void table_print(struct table *table, struct table_row *const rows[], size_t n_rows, bool more) {
        const char *headings[TABLE_COLUMNS_MAX] = { 0 }, *cells[TABLE_COLUMNS_MAX] = { 0 };
        size_t widths[TABLE_COLUMNS_MAX] = { 0 };

        for (size_t i = 0; i < table->n_columns; i++) {
                headings[i] = table->columns[i].heading;
                /* Once the headings are out, no column can be added. */
                table->columns[i].is_shown |= more;
        }
        measure_cells(table, headings);
        for (size_t i = 0; i < n_rows; i++) {
                split_row(table, rows[i], cells);
                measure_cells(table, cells);
        }
        find_widths(table, widths);

        if (table->has_headings && n_rows > 0)
                print_line(table, widths, color(COLOR_HEADING), headings);
        table->has_headings = false;
        for (size_t i = 0; i < n_rows; i++) {
                split_row(table, rows[i], cells);
                while (print_line(table, widths, rows[i]->color ? color(rows[i]->color) : "",
                                  cells))
                        continue;
        }
        for (size_t i = 0; table->width == SIZE_MAX && i < table->n_columns; i++)
                table->columns[i].widest = min_u64(table->columns[i].widest, KEPT_WIDTH_MAX);
}
