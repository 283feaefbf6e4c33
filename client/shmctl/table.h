/* SPDX-License-Identifier: MIT */

/* A table for people, fitted to a width, and printed at once or in parts. */

#pragma once

#include <stdio.h>

#include "client/shmctl/format.h"

#define TABLE_COLUMNS_MAX 12

enum {
        COLUMN_NUMBER = 1 << 0,   /* aligned to the right */
        COLUMN_WRAPS = 1 << 1,    /* is narrowed if the table is too wide */
        COLUMN_OPTIONAL = 1 << 2, /* left out while all its cells are empty */
};

/* Each cell names its column, so that a verb describes a row in one place. */
struct cell {
        const char *heading; /* NULL ends the row */
        const char *text;    /* NULL or "" is shown as a dash */
        unsigned flags;
};

/* clang-format off */
#define ROW(...) (const struct cell[]){ __VA_ARGS__, {} }
#define WORD_CELL(heading, text) { heading, text, 0 }
#define NAME_CELL(heading, text) { heading, text, COLUMN_WRAPS }
#define EXTRA_CELL(heading, text) { heading, text, COLUMN_WRAPS | COLUMN_OPTIONAL }
#define NUMBER_CELL(heading, text) { heading, text, COLUMN_NUMBER }
#define COUNT_CELL(heading, n) NUMBER_CELL(heading, format_number(n).text)
#define SIZE_CELL(heading, bytes) NUMBER_CELL(heading, format_bytes(bytes).text)
#define COUNT_CELL_IF(known, title, n) NUMBER_CELL(title, (known) ? format_number(n).text : NULL)
#define SIZE_CELL_IF(known, title, n) NUMBER_CELL(title, (known) ? format_bytes(n).text : NULL)
/* clang-format on */

struct table_row {
        const char *color; /* a COLOR_*, or NULL */
        char texts[];      /* the cells, each with its NUL */
};

struct table {
        FILE *file;
        size_t width;
        bool has_headings;
        bool crops; /* a cell is cut short, where it would otherwise take more lines */

        struct column {
                const char *heading;
                unsigned flags;
                bool is_shown;
                size_t widest; /* of its cells so far */
        } columns[TABLE_COLUMNS_MAX];
        size_t n_columns;
};

/* The caller frees the row. */
struct table_row *table_make_row(struct table *table, const char *row_color,
                                 const struct cell cells[]);
/* With @more, another part follows, and the columns are to stay in place. */
void table_print(struct table *table, struct table_row *const rows[], size_t n_rows, bool more);
