/* SPDX-License-Identifier: MIT */
#include "client/shmctl/holders.h"

static struct holders holders_of(const struct msg_buffer_row *buffer,
                                 const struct msg_holder listed[]) {
        return (struct holders){ .listed = listed,
                                 .n_listed = buffer->n_listed,
                                 .n_clients = buffer->n_holders,
                                 .n_tokens = buffer->n_holding_tokens,
                                 .set = buffer->set,
                                 .marks_read_only = true };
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
                                { "holders", holders_to_json(holders_of(buffer, holders)) }));
}

static int add_row(const struct msg_buffer_row *buffer, const struct msg_holder holders[],
                   void *userdata) {
        struct listing *listing = userdata;
        CLEANUP_FREE char *held_by = holders_to_text(holders_of(buffer, holders));

        if (!held_by)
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
