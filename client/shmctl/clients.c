/* SPDX-License-Identifier: MIT */
#include "client/shmctl/listing.h"

static int add_object(const struct msg_client *client, void *listing) {
        return listing_add_object(listing,
                                  OBJECT(NUMBER("id", client->id), NUMBER("pid", client->pid),
                                         NUMBER("uid", client->uid), TEXT("name", client->name),
                                         NUMBER("n_buffers", client->n_buffers),
                                         NUMBER("size", client->n_bytes),
                                         BOOLEAN("connected", client->connected)));
}

static int add_row(const struct msg_client *client, void *listing) {
        return listing_add_row(
                listing, NULL,
                (const char *[]){ format_number(client->pid).text, format_user(client->uid).text,
                                  format_number(client->n_buffers).text,
                                  format_bytes(client->n_bytes).text,
                                  client->connected ? "connected" : "away", client->name });
}

int verb_clients(struct shmctl *ctl) {
        static const struct column columns[] = {
                { "PID", COLUMN_NUMBER },
                { "USER", COLUMN_WRAPS },
                { "BUFFERS", COLUMN_NUMBER },
                { "SIZE", COLUMN_NUMBER },
                { "STATE", 0 },
                { "NAME", COLUMN_WRAPS },
                {},
        };
        CLEANUP(listing_done) struct listing listing = {};
        int r;

        r = listing_init(&listing, ctl, columns);
        if (r < 0)
                return r;
        r = inspect_clients(ctl->connection, ctl->json ? add_object : add_row, &listing);
        return r < 0 ? from_library(ctl, r) : listing_finish(&listing, "client");
}
