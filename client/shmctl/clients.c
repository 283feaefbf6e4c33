/* SPDX-License-Identifier: MIT */

/* The verb clients: each connection, its process, and the memory that it keeps. */

#include "client/shmctl/listing.h"
#include "client/shmctl/process.h"
#include "client/shmctl/selection.h"
#include "client/shmctl/users.h"
#include "client/shmctl/verbs.h"

/* What a client keeps besides its buffers. */
struct extra {
        struct tree_node node; /* by the client's id */
        uint64_t sets;         /* the versions that it has open */
        uint64_t cached;       /* the empty segments that it maps */
};

struct clients {
        struct listing listing;
        struct tree extras;
};

static void clients_done(struct clients *clients) {
        listing_done(&clients->listing);
        tree_free(&clients->extras);
}

static struct extra *extra_of(struct clients *clients, uint64_t client) {
        return or_exit(TREE_GET(&clients->extras, client, struct extra));
}

/* Only a cached segment has mappers. */
static int count_segment(const struct msg_segment_row *segment, const struct msg_holder mappers[],
                         void *clients) {
        for (size_t i = 0; i < segment->n_listed; i++)
                extra_of(clients, mappers[i].client)->cached += segment->size;
        return 0;
}

static int count_version(const struct msg_set_row *version, const struct msg_holder holders[],
                         void *clients) {
        for (size_t i = 0; i < version->n_listed; i++)
                extra_of(clients, holders[i].client)->sets += version->size;
        return 0;
}

static int add_client(const struct msg_client *client, void *userdata) {
        struct clients *clients = userdata;
        struct listing *listing = &clients->listing;
        struct shmctl *ctl = listing->ctl;
        const struct client_process *process = process_get(ctl, client->pid);
        struct extra extra = *extra_of(clients, client->id);
        uint64_t total = client->n_bytes + extra.sets + extra.cached;
        struct user_text user = format_client_user(ctl, client->uid);

        if (!selects_process(ctl, client->pid, client->uid) ||
            !selects_size_and_age(ctl, total, client->age_usec))
                return 0;

        /* They arrive by age. */
        listing_rank(listing, "size", NULL, ~total);
        listing_rank(listing, "buffers", NULL, ~(uint64_t)client->n_buffers);
        listing_rank(listing, "pid", NULL, client->pid);
        listing_rank(listing, "unit", process->unit, 0);
        listing_rank(listing, "user", user.text, 0);
        listing_rank(listing, "name", client->name, 0);
        if (ctl->json)
                return listing_add_object(
                        listing, OBJECT(NUMBER("id", client->id), CLIENT_MEMBERS(ctl, client),
                                        NUMBER("age_usec", client->age_usec),
                                        NUMBER("n_buffers", client->n_buffers),
                                        NUMBER("size", client->n_bytes), NUMBER("sets", extra.sets),
                                        NUMBER("cached", extra.cached),
                                        BOOLEAN("connected", client->connected)));
        return listing_add_row(
                listing, NULL,
                ROW(COUNT_CELL("PID", client->pid), NAME_CELL("USER", user.text),
                    NUMBER_CELL("AGE", format_age(client->age_usec).text),
                    COUNT_CELL("BUFS", client->n_buffers), SIZE_CELL("SIZE", client->n_bytes),
                    { "SETS", extra.sets > 0 ? format_bytes(extra.sets).text : NULL,
                      COLUMN_NUMBER | COLUMN_OPTIONAL },
                    { "CACHED", extra.cached > 0 ? format_bytes(extra.cached).text : NULL,
                      COLUMN_NUMBER | COLUMN_OPTIONAL },
                    { "STATE", client->connected ? NULL : "away", COLUMN_OPTIONAL },
                    NAME_CELL("NAME", client->name), EXTRA_CELL("PROCESS", process->name),
                    EXTRA_CELL("UNIT", process->unit)));
}

int verb_clients(struct shmctl *ctl) {
        CLEANUP(clients_done) struct clients clients = { .listing = listing_start(ctl) };
        int r = selection_check(ctl);

        if (r >= 0)
                r = inspect_segments(ctl->connection, NULL, count_segment, &clients);
        if (r >= 0)
                r = inspect_sets(ctl->connection, NULL, count_version, &clients);
        if (r >= 0)
                r = inspect_clients(ctl->connection, add_client, &clients);
        return r < 0 ? from_library(ctl, r) : listing_finish(&clients.listing, "client");
}
