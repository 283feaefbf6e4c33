/* SPDX-License-Identifier: MIT */

/* The verbs that look at sets, park and remove them: sets, show, cat, park and unlink. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/shmctl/destination.h"
#include "client/shmctl/holders.h"
#include "client/shmctl/listing.h"
#include "client/shmctl/rows.h"
#include "client/shmctl/verbs.h"

#define META_SHOWN_MAX 200 /* in a table's row */

static int add_version(const struct msg_set_row *row, const struct msg_holder listed[],
                       void *userdata) {
        struct holders holders = { listed, row->n_listed, row->n_holders,
                                   .marks_read_only = row->writable };
        CLEANUP_FREE char *held_by = holders_to_text(holders);
        const char *state = version_state_name(row->state);
        bool is_draft = row->state == PROTO_VERSION_DRAFT;
        struct listing *listing = userdata;

        if (listing->ctl->json)
                return listing_add_object(
                        listing,
                        OBJECT(TEXT("name", row->name), TEXT("heap", row->heap),
                               TEXT("device", row->device), NUMBER("version", row->version),
                               TEXT("state", state), NUMBER("size", row->size),
                               NUMBER("n_entries", row->n_entries),
                               NUMBER("n_buffers", row->n_buffers),
                               BOOLEAN("writable", row->writable),
                               BOOLEAN("parked", set_row_is_parked(row)),
                               TEXT("fingerprint", row->fingerprint),
                               { "holders", holders_to_json(listing->ctl, holders) }));
        return listing_add_row(
                listing, row->state == PROTO_VERSION_OLD ? COLOR_WARNING : NULL,
                ROW(NAME_CELL("NAME", row->name), NAME_CELL("HEAP", row->heap),
                    COUNT_CELL_IF(!is_draft, "VERSION", row->version),
                    WORD_CELL("STATE", format_word("%s%s%s", state, row->writable ? ",rw" : "",
                                                   set_row_is_parked(row) ? ",parked" : "")
                                               .text),
                    SIZE_CELL_IF(!is_draft, "SIZE", row->size), NAME_CELL("HELD BY", held_by)));
}

int verb_sets(struct shmctl *ctl) {
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        int r = inspect_sets(ctl->connection, ctl->heap, add_version, &listing);

        return r < 0 ? from_library(ctl, r) : listing_finish(&listing, "set version");
}

static int open_named(struct shmctl *ctl, uint64_t flags, shmc_set **ret) {
        return from_library(ctl, shmc_set_open(ctl->connection, ctl->operands[0],
                                               SHMC_OPTIONS(set, .flags = flags, .heap = ctl->heap),
                                               ret));
}

static int add_entry_object(struct listing *listing, const struct shmc_entry *entry) {
        return listing_add_object(listing,
                                  OBJECT(TEXT("key", entry->key), NUMBER("size", entry->size),
                                         TEXT("meta", entry->meta),
                                         NUMBER("buffer", shmc_buffer_id(entry->buffer)),
                                         NUMBER("offset", entry->offset)));
}

/* "BF16 [4096, 4096]" for a tensor, with any strides, and else the start of the text. */
static void describe_meta(const char *meta, char *text, size_t size) {
        json_auto_t *parsed = json_loads(meta, 0, NULL);
        CLEANUP_FREE char *shape_text = NULL;
        CLEANUP_FREE char *strides_text = NULL;
        json_t *shape, *strides = NULL;
        const char *dtype = NULL;
        int length;

        if (json_unpack(parsed, "{s:s, s:o !}", "dtype", &dtype, "shape", &shape) == 0 ||
            json_unpack(parsed, "{s:s, s:o, s:o !}", "strided_dtype", &dtype, "shape", &shape,
                        "strides", &strides) == 0) {
                shape_text = json_dumps(shape, 0);
                strides_text = json_dumps(strides, 0);
        }
        length = shape_text ? snprintf(text, size, "%s %s%s%s", dtype, shape_text,
                                       strides_text ? ", strides " : "", strides_text ?: "")
                            : snprintf(text, size, "%s", meta);
        if ((size_t)length >= size)
                text_copy(text + size - sizeof("..."), sizeof("..."), "...");
        text_sanitize(text);
}

static int add_entry_row(struct listing *listing, const struct shmc_entry *entry) {
        char key[1024], meta[META_SHOWN_MAX + 1];

        format_into(key, sizeof(key), "%s", *entry->key ? entry->key : "\"\"");
        describe_meta(entry->meta, meta, sizeof(meta));
        return listing_add_row(listing, NULL,
                               ROW(NAME_CELL("KEY", key), SIZE_CELL("SIZE", entry->size),
                                   EXTRA_CELL("META", meta)));
}

int verb_show(struct shmctl *ctl) {
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        CLEANUP(shmc_set_closep) shmc_set *set = NULL;
        int r = open_named(ctl, SHMC_NO_MAP, &set);

        for (size_t i = 0; r >= 0 && i < shmc_set_count(set); i++) {
                const struct shmc_entry *entry = shmc_set_entry(set, i);

                if (!entry)
                        return fail(&ctl->error, -EBADMSG, "entry %zu of %s cannot be read", i,
                                    ctl->operands[0]);
                r = (ctl->json ? add_entry_object : add_entry_row)(&listing, entry);
        }
        return r < 0 ? r : listing_finish(&listing, "key");
}

int verb_cat(struct shmctl *ctl) {
        CLEANUP(destination_done) struct destination destination = { .fd = -1 };
        CLEANUP(shmc_set_closep) shmc_set *set = NULL;
        const struct shmc_entry *entry;
        int r;

        r = open_named(ctl, 0, &set);
        if (r < 0)
                return r;
        entry = shmc_set_find(set, ctl->operands[1]);
        if (!entry)
                return fail(&ctl->error, -ENOENT,
                            "%.200s has no key \"%.200s\": 'shmctl show' lists those that it has",
                            ctl->operands[0], ctl->operands[1]);

        r = destination_open(&destination, ctl->output, &ctl->error);
        if (r >= 0)
                r = destination_fill(&destination, entry->buffer, entry->offset, entry->size,
                                     &ctl->error);
        if (r < 0 || destination.is_stdout)
                return r;
        return print_object(ctl, OBJECT(TEXT("key", entry->key), NUMBER("size", entry->size),
                                        NUMBER("version", shmc_set_version(set))));
}

int verb_park(struct shmctl *ctl) {
        uint64_t version;
        int r = inspect_park(ctl->connection, ctl->heap, ctl->operands[0], &version);

        return r < 0 ? from_library(ctl, r)
                     : print_object(ctl, OBJECT(TEXT("name", ctl->operands[0]),
                                                NUMBER("version", version)));
}

int verb_unlink(struct shmctl *ctl) {
        int r = shmc_set_unlink(ctl->connection, ctl->heap, ctl->operands[0]);

        return r < 0 ? from_library(ctl, r)
                     : print_object(ctl, OBJECT(TEXT("name", ctl->operands[0])));
}
