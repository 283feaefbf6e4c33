/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <stdio.h>

#include "client/shmctl/fit.h"
#include "client/shmctl/io.h"
#include "client/shmctl/listing.h"

static int add_column(struct libscols_table *table, const struct column *column) {
        int flags = (column->flags & COLUMN_NUMBER ? SCOLS_FL_RIGHT : 0) |
                    (column->flags & COLUMN_WRAPS ? SCOLS_FL_WRAP : 0) |
                    (column->flags & COLUMN_OPTIONAL ? SCOLS_FL_HIDDEN : 0);
        struct libscols_column *added = scols_table_new_column(table, column->heading, 0, flags);

        return added ? scols_cell_set_color(scols_column_get_header(added), COLOR_HEADING)
                     : -ENOMEM;
}

int listing_init(struct listing *listing, struct shmctl *ctl, const struct column columns[]) {
        *listing = (struct listing){ .ctl = ctl };
        if (ctl->json)
                return 0;

        listing->table = scols_new_table();
        if (!listing->table)
                return fail_oom(&ctl->error);
        scols_table_enable_colors(listing->table, terminal_has_colors());
        scols_table_enable_noheadings(listing->table, !ctl->legend);
        scols_table_set_termforce(listing->table, SCOLS_TERMFORCE_NEVER);

        for (; columns->heading; columns++)
                if (add_column(listing->table, columns) < 0)
                        return fail_oom(&ctl->error);
        return 0;
}

void listing_done(struct listing *listing) {
        scols_unref_table(TAKE(listing->table));
}

int listing_add_row(struct listing *listing, const char *color, const char *const cells[]) {
        struct libscols_line *line = scols_table_new_line(listing->table, NULL);

        if (!line || (color && scols_line_set_color(line, color) < 0))
                return fail_oom(&listing->ctl->error);

        for (size_t i = 0; i < scols_table_get_ncols(listing->table); i++) {
                struct libscols_column *column = scols_table_get_column(listing->table, i);
                bool empty = text_is_empty(cells[i]);

                /* A dash keeps the fields in place for awk and for the eye. */
                if (scols_line_set_data(line, i, empty ? "-" : cells[i]) < 0)
                        return fail_oom(&listing->ctl->error);
                if (!empty)
                        scols_column_set_flags(column,
                                               scols_column_get_flags(column) & ~SCOLS_FL_HIDDEN);
        }
        listing->n_rows++;
        return 0;
}

static int print_json(struct shmctl *ctl, const char *before, json_t *object, const char *after) {
        CLEANUP_FREE char *text = object ? json_dumps(object, 0) : NULL;

        json_decref(object);
        if (!text)
                return fail_oom(&ctl->error);
        if (printf("%s%s%s", before, text, after) < 0)
                return fail_errno(&ctl->error, "cannot write to standard output: %m");
        return 0;
}

int listing_add_object(struct listing *listing, json_t *object) {
        return print_json(listing->ctl, listing->n_rows++ == 0 ? "[\n  " : ",\n  ", object, "");
}

int listing_finish(struct listing *listing, const char *noun) {
        struct shmctl *ctl = listing->ctl;
        int r;

        if (ctl->json) {
                puts(listing->n_rows == 0 ? "[]" : "\n]");
        } else if (listing->n_rows > 0) {
                r = table_fit(listing->table, terminal_width());
                if (r >= 0)
                        r = scols_print_table(listing->table);
                if (r < 0)
                        return fail(&ctl->error, r, "cannot print the table: %m");
                if (ctl->legend)
                        printf("\n%" PRIu64 " %s%s listed.\n", listing->n_rows, noun,
                               plural(listing->n_rows));
        } else if (ctl->legend) {
                printf("No %ss.\n", noun);
        }
        return flush_stdout(&ctl->error);
}

int print_object(struct shmctl *ctl, json_t *object) {
        if (ctl->json)
                return print_json(ctl, "", object, "\n");
        json_decref(object);
        return 0;
}
