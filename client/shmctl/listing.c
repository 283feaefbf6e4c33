/* SPDX-License-Identifier: MIT */

/* Sorts a verb's rows, and prints them as a table or as JSON. */

#include <inttypes.h>
#include <string.h>

#include "client/shmctl/io.h"
#include "client/shmctl/listing.h"

/* A table is printed in parts of this many rows, so that its memory does not grow with it. */
#define PART_ROWS 1024

struct listing listing_start(struct shmctl *ctl) {
        return (struct listing){ ctl, .table = { stdout, terminal_width(),
                                                 .has_headings = !ctl->no_legend } };
}

static void free_rows(struct listing *listing) {
        ARRAY_FOREACH (row, &listing->held) {
                free(row->text);
                free(row->data);
        }
        listing->held.n = 0;
}

void listing_done(struct listing *listing) {
        free_rows(listing);
        free(listing->held.items);
}

void listing_rank(struct listing *listing, const char *key, const char *text, uint64_t number) {
        if (listing->ctl->sort && strcmp(listing->ctl->sort, key) == 0)
                listing->next =
                        (struct held_row){ text ? or_exit(strdup(text)) : NULL, .number = number };
}

static int compare_rows(const void *left, const void *right) {
        const struct held_row *a = left, *b = right;
        int order = strverscmp(a->text ?: "", b->text ?: "");

        return order ?: compare_u64(a->number, b->number) ?: compare_u64(a->position, b->position);
}

static int print_json(struct shmctl *ctl, const char *before, const char *text, const char *after) {
        if (printf("%s%s%s", before, text, after) < 0)
                return fail_errno(&ctl->error, "cannot write to standard output: %m");
        return 0;
}

/* With @more, rows that are not held yet will follow. */
static int print_rows(struct listing *listing, bool more) {
        size_t n = listing->held.n, n_in_part = 0;
        struct table_row *part[PART_ROWS];
        struct shmctl *ctl = listing->ctl;
        int r = 0;

        for (size_t i = 0; r >= 0 && i < n; i++) {
                void *data = listing->held.items[ctl->reverse ? n - 1 - i : i].data;

                if (ctl->json) {
                        r = print_json(ctl, i == 0 && n == listing->n_rows ? "[\n  " : ",\n  ",
                                       data, "");
                        continue;
                }
                part[n_in_part++] = data;
                if (n_in_part == PART_ROWS || i + 1 == n) {
                        table_print(&listing->table, part, n_in_part, more || i + 1 < n);
                        n_in_part = 0;
                        r = flush_stdout(&ctl->error);
                }
        }
        free_rows(listing);
        return r;
}

static int add(struct listing *listing, void *data) {
        const struct shmctl *ctl = listing->ctl;

        listing->next.position = listing->n_rows++;
        listing->next.data = data;
        ARRAY_APPEND(&listing->held, listing->next);
        listing->next = (struct held_row){};
        if (ctl->sort || ctl->reverse || listing->held.n < (ctl->json ? 1 : PART_ROWS))
                return 0;
        return print_rows(listing, true);
}

int listing_add_row(struct listing *listing, const char *row_color, const struct cell cells[]) {
        return add(listing, table_make_row(&listing->table, row_color, cells));
}

static char *object_to_text(json_t *object) {
        char *text = or_exit(json_dumps(object, 0));

        /* jansson escapes only ASCII's controls, and a terminal obeys others too. */
        if (!text_is_printable(text)) {
                free(text);
                text = or_exit(json_dumps(object, JSON_ENSURE_ASCII));
        }
        json_decref(object);
        return text;
}

int listing_add_object(struct listing *listing, json_t *object) {
        return add(listing, object_to_text(object));
}

int listing_finish_counting(struct listing *listing, uint64_t n, const char *noun) {
        struct shmctl *ctl = listing->ctl;
        int r;

        ARRAY_SORT(&listing->held, compare_rows);
        r = print_rows(listing, false);
        if (r < 0)
                return r;
        if (ctl->json)
                puts(n == 0 ? "[]" : "\n]");
        else if (wants_legend(ctl) && noun && n > 0)
                printf("\n%" PRIu64 " %s%s listed.\n", n, noun, plural(n));
        else if (wants_legend(ctl) && noun)
                printf("No %ss.\n", noun);
        return flush_stdout(&ctl->error);
}

int print_object(struct shmctl *ctl, json_t *object) {
        CLEANUP_FREE char *text = object_to_text(object);

        return ctl->json ? print_json(ctl, "", text, "\n") : 0;
}
