/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <stdio.h>

#include "client/shmctl/listing.h"

#define HOLDERS_SHOWN_MAX 4 /* in a table's row */

static json_t *holders_to_json(const struct msg_buffer_row *buffer,
                               const struct msg_holder holders[]) {
        json_t *array = json_array();
        int r = 0;

        for (size_t i = 0; i < buffer->n_listed; i++)
                r |= json_array_append_new(
                        array, OBJECT(TEXT("kind", "client"), NUMBER("pid", holders[i].pid),
                                      NUMBER("uid", holders[i].uid), TEXT("name", holders[i].name),
                                      NUMBER("n_writable", holders[i].n_writable),
                                      NUMBER("n_read_only", holders[i].n_read_only)));
        if (buffer->n_holders > buffer->n_listed)
                r |= json_array_append_new(
                        array, OBJECT(TEXT("kind", "more-clients"),
                                      NUMBER("count", buffer->n_holders - buffer->n_listed)));
        if (buffer->n_holding_tokens > 0)
                r |= json_array_append_new(
                        array,
                        OBJECT(TEXT("kind", "tokens"), NUMBER("count", buffer->n_holding_tokens)));

        if (r < 0)
                json_decref(TAKE(array));
        return array;
}

static int add_object(const struct msg_buffer_row *buffer, const struct msg_holder holders[],
                      void *listing) {
        return listing_add_object(
                listing, OBJECT(NUMBER("id", buffer->id), TEXT("heap", buffer->heap),
                                TEXT("device", buffer->device), NUMBER("size", buffer->size),
                                TEXT("label", buffer->label), NUMBER("segment", buffer->segment),
                                NUMBER("offset", buffer->offset),
                                BOOLEAN("dedicated", buffer->flags & SHMC_DEDICATED),
                                BOOLEAN("guarded", is_guarded(buffer)),
                                NUMBER("allocator_pid", buffer->allocator_pid),
                                NUMBER("n_tokens", buffer->n_tokens),
                                { "holders", holders_to_json(buffer, holders) }));
}

/* "loader[311], worker[312] (ro), 3 more clients, 1 token" */
static void print_holders(FILE *file, const struct msg_buffer_row *buffer,
                          const struct msg_holder holders[]) {
        uint64_t n_shown = min_u64(buffer->n_listed, HOLDERS_SHOWN_MAX);
        const char *separator = "";

        for (size_t i = 0; i < n_shown; i++) {
                fprintf(file, "%s%s[%" PRIu32 "]%s", separator, holders[i].name, holders[i].pid,
                        holders[i].n_writable == 0 ? " (ro)" : "");
                separator = ", ";
        }
        if (buffer->n_holders > n_shown) {
                fprintf(file, "%s%" PRIu64 " %sclient%s", separator, buffer->n_holders - n_shown,
                        n_shown > 0 ? "more " : "", plural(buffer->n_holders - n_shown));
                separator = ", ";
        }
        if (buffer->n_holding_tokens > 0)
                fprintf(file, "%s%" PRIu32 " token%s", separator, buffer->n_holding_tokens,
                        plural(buffer->n_holding_tokens));
}

static int add_row(const struct msg_buffer_row *buffer, const struct msg_holder holders[],
                   void *userdata) {
        struct listing *listing = userdata;
        CLEANUP_FREE char *held_by = NULL;
        size_t size;
        FILE *file = open_memstream(&held_by, &size);

        if (!file)
                return fail_oom(&listing->ctl->error);
        print_holders(file, buffer, holders);
        if (fclose(file) != 0)
                return fail_oom(&listing->ctl->error);

        return listing_add_row(listing, NULL,
                               (const char *[]){ format_number(buffer->id).text, buffer->heap,
                                                 format_bytes(buffer->size).text, buffer->label,
                                                 held_by });
}

int verb_buffers(struct shmctl *ctl) {
        static const struct column columns[] = {
                { "ID", COLUMN_NUMBER },   { "HEAP", COLUMN_WRAPS },    { "SIZE", COLUMN_NUMBER },
                { "LABEL", COLUMN_WRAPS }, { "HELD BY", COLUMN_WRAPS }, {},
        };
        CLEANUP(listing_done) struct listing listing = {};
        int r;

        r = listing_init(&listing, ctl, columns);
        if (r < 0)
                return r;
        r = inspect_buffers(ctl->connection, ctl->heap, ctl->json ? add_object : add_row, &listing);
        return r < 0 ? from_library(ctl, r) : listing_finish(&listing, "buffer");
}
