/* SPDX-License-Identifier: MIT */

/* A verb's result: a table for people, or JSON. Both are printed as the rows arrive, unless they
 * are to be sorted. */

#pragma once

#include "client/shmctl/array.h"
#include "client/shmctl/json.h"
#include "client/shmctl/shmctl.h"
#include "client/shmctl/table.h"

/* A row that is not printed yet. Rows sort by text, then by number, then by position. */
struct held_row {
        char *text; /* or NULL */
        uint64_t number, position;
        void *data; /* a table_row, or JSON */
};

struct listing {
        struct shmctl *ctl;
        struct table table;
        uint64_t n_rows;
        struct held_row next;
        ARRAY_OF(struct held_row) held;
};

struct listing listing_start(struct shmctl *ctl);
void listing_done(struct listing *listing);
/* Says where the next row goes if --sort is @key. @text may be NULL. */
void listing_rank(struct listing *listing, const char *key, const char *text, uint64_t number);
/* Without --json. @row_color is a COLOR_*, or NULL. */
int listing_add_row(struct listing *listing, const char *row_color, const struct cell cells[]);
/* With --json. Takes @object over. */
int listing_add_object(struct listing *listing, json_t *object);
/* Ends the JSON array, or prints the table and a footer that counts the @noun, if any. */
int listing_finish_counting(struct listing *listing, uint64_t n, const char *noun);

/* Where each row is one of them. */
static inline int listing_finish(struct listing *listing, const char *noun) {
        return listing_finish_counting(listing, listing->n_rows, noun);
}

/* Prints a result that is no list, if --json was given. Takes @object over. */
int print_object(struct shmctl *ctl, json_t *object);
