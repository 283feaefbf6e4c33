/* SPDX-License-Identifier: MIT */

/* The verb check: has the daemon look at the canary of every guarded buffer. */

#include <inttypes.h>
#include <stdio.h>

#include "client/shmctl/listing.h"
#include "client/shmctl/rows.h"
#include "client/shmctl/verbs.h"

struct check {
        struct shmctl *ctl;
        struct listing *listing;             /* for JSON only */
        const struct msg_buffer_row *buffer; /* the one being checked */
        uint64_t n_checked, n_damaged, n_unchecked;
};

static int report(const struct msg_damage *damage, void *userdata) {
        struct check *check = userdata;
        const struct msg_buffer_row *buffer = check->buffer;
        json_t *details = json_null();

        check->n_checked++;
        check->n_damaged += damage->n_bytes > 0;
        if (!check->ctl->json) {
                if (damage->n_bytes > 0)
                        puts(damage->sentence);
                return 0;
        }

        if (damage->n_bytes > 0)
                details = OBJECT(NUMBER("n_bytes", damage->n_bytes),
                                 { "first", json_integer(damage->first) },
                                 { "last", json_integer(damage->last) },
                                 TEXT("text", damage->sentence));
        return listing_add_object(check->listing,
                                  OBJECT(NUMBER("id", buffer->id), TEXT("heap", buffer->heap),
                                         NUMBER("size", buffer->size), TEXT("label", buffer->label),
                                         { "damage", details }));
}

static int check_buffer(const struct msg_buffer_row *buffer, const struct msg_holder holders[],
                        void *userdata) {
        struct check *check = userdata;
        struct shmctl *ctl = check->ctl;
        int r;

        if (!is_guarded(buffer->flags))
                return 0;
        check->buffer = buffer;
        r = inspect_check(ctl->connection, buffer->id, report, check);
        if (r >= 0 || r == -ESTALE) /* it was checked when it was freed */
                return 0;
        if (r == -ETIMEDOUT || ctl->error.code != 0)
                return from_library(ctl, r);

        /* One failing device is no reason to leave the others unchecked. */
        fprintf(stderr, "shmctl: cannot check buffer %" PRIu64 ": %s\n", buffer->id,
                shmc_last_error());
        check->n_unchecked++;
        return 0;
}

int verb_check(struct shmctl *ctl) {
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        struct check check = { ctl, .listing = &listing };
        int r;

        r = inspect_buffers(ctl->connection, ctl->heap, check_buffer, &check);
        if (r >= 0 && ctl->json)
                r = listing_finish(&listing, "buffer");
        if (r < 0)
                return from_library(ctl, r);

        if (wants_legend(ctl))
                printf("%" PRIu64 " guarded buffer%s checked, %" PRIu64 " damaged.\n",
                       check.n_checked, plural(check.n_checked), check.n_damaged);
        return check.n_damaged + check.n_unchecked > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
