/* SPDX-License-Identifier: MIT */

/* The verb buffers: each buffer, and what keeps it alive. */

#include <fnmatch.h>

#include "client/shmctl/holders.h"
#include "client/shmctl/listing.h"
#include "client/shmctl/process.h"
#include "client/shmctl/rows.h"
#include "client/shmctl/selection.h"
#include "client/shmctl/verbs.h"

static int add_object(struct listing *listing, const struct msg_buffer_row *buffer,
                      struct holders holders) {
        return listing_add_object(
                listing,
                OBJECT(NUMBER("id", buffer->id), TEXT("heap", buffer->heap),
                       TEXT("device", buffer->device), NUMBER("size", buffer->size),
                       NUMBER("footprint", buffer->footprint), NUMBER("age_usec", buffer->age_usec),
                       TEXT("label", buffer->label), NUMBER("segment", buffer->segment),
                       NUMBER("offset", buffer->offset),
                       BOOLEAN("dedicated", buffer->flags & SHMC_DEDICATED),
                       BOOLEAN("guarded", is_guarded(buffer->flags)),
                       NUMBER("allocator_pid", buffer->allocator_pid),
                       NUMBER("n_tokens", buffer->n_tokens),
                       { "holders", holders_to_json(listing->ctl, holders) }));
}

static int add_row(struct listing *listing, const struct msg_buffer_row *buffer,
                   struct holders holders) {
        CLEANUP_FREE char *held_by = holders_to_text(holders),
                          *units = holders_to_units(listing->ctl, holders);

        return listing_add_row(listing, NULL,
                               ROW(COUNT_CELL("ID", buffer->id), NAME_CELL("HEAP", buffer->heap),
                                   SIZE_CELL("SIZE", buffer->size),
                                   NUMBER_CELL("AGE", format_age(buffer->age_usec).text),
                                   NAME_CELL("LABEL", buffer->label), NAME_CELL("HELD BY", held_by),
                                   EXTRA_CELL("UNIT", units)));
}

static bool is_kept_by(const struct holders *holders, const char *kind) {
        if (strcmp(kind, "client") == 0)
                return holders->n_clients > 0;
        return strcmp(kind, "token") == 0 ? holders->n_tokens > 0 : *holders->set != '\0';
}

static bool selects_holders(struct shmctl *ctl, const struct holders *holders) {
        bool has_process = !ctl->pid && !ctl->user && !ctl->unit;

        for (size_t i = 0; !has_process && i < holders->n_listed; i++)
                has_process = selects_process(ctl, holders->listed[i].pid, holders->listed[i].uid);
        return has_process && (!ctl->kept_by || is_kept_by(holders, ctl->kept_by));
}

static int add_buffer(const struct msg_buffer_row *buffer, const struct msg_holder listed[],
                      void *userdata) {
        struct holders holders = holders_of_buffer(buffer, listed);
        uint32_t pid = buffer->n_listed > 0 ? listed[0].pid : 0;
        struct listing *listing = userdata;
        struct shmctl *ctl = listing->ctl;

        if (!selects_device(ctl, buffer->device) ||
            !selects_size_and_age(ctl, buffer->size, buffer->age_usec) ||
            (ctl->label && fnmatch(ctl->label, buffer->label, 0) != 0) ||
            !selects_holders(ctl, &holders))
                return 0;

        /* They arrive by id, which is also by age. */
        listing_rank(listing, "size", NULL, ~buffer->size);
        listing_rank(listing, "pid", NULL, pid);
        listing_rank(listing, "unit", process_get(ctl, pid)->unit, pid);
        listing_rank(listing, "heap", buffer->heap, 0);
        listing_rank(listing, "label", buffer->label, 0);
        return (ctl->json ? add_object : add_row)(listing, buffer, holders);
}

int verb_buffers(struct shmctl *ctl) {
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        int r = selection_check(ctl);

        if (r >= 0)
                r = inspect_buffers(ctl->connection, ctl->heap, add_buffer, &listing);
        return r < 0 ? from_library(ctl, r) : listing_finish(&listing, "buffer");
}
