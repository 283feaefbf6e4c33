/* SPDX-License-Identifier: MIT */

/* The verbs that use and end tokens: get, revoke and drop. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/shmctl/destination.h"
#include "client/shmctl/listing.h"
#include "client/shmctl/verbs.h"

struct token_text {
        char text[2 * SHMC_TOKEN_MAX];
};

/* "-" reads it from standard input, where other users cannot see it as they can an argument. The
 * library allows white space around it. */
static int read_token(struct shmctl *ctl, struct token_text *ret) {
        /* The scanf() skips empty lines, with which a paste may start. */
        if (strcmp(ctl->operands[0], "-") != 0)
                text_copy(ret->text, sizeof(ret->text), ctl->operands[0]);
        else if (scanf(" ") == EOF || !fgets(ret->text, sizeof(ret->text), stdin))
                return fail(&ctl->error, -EINVAL, "there is no token on standard input");
        return 0;
}

int verb_get(struct shmctl *ctl) {
        CLEANUP(destination_done) struct destination destination = { .fd = -1 };
        CLEANUP(shmc_releasep) shmc_buffer *buffer = NULL;
        struct token_text token;
        int r;

        /* Opened before the import, so that a mistyped path does not use up a one-time token. */
        r = read_token(ctl, &token) ?: destination_open(&destination, ctl->output, &ctl->error);
        if (r >= 0)
                r = from_library(ctl, shmc_import(ctl->connection, token.text,
                                                  SHMC_OPTIONS(import, .flags = SHMC_READ_ONLY),
                                                  &buffer));
        if (r >= 0)
                r = destination_fill(&destination, buffer, 0, shmc_buffer_size(buffer),
                                     &ctl->error);
        if (r < 0 || destination.is_stdout)
                return r;
        return print_object(ctl, OBJECT(NUMBER("id", shmc_buffer_id(buffer)),
                                        NUMBER("size", shmc_buffer_size(buffer))));
}

int verb_revoke(struct shmctl *ctl) {
        struct token_text token;
        int r = read_token(ctl, &token) ?: shmc_revoke(ctl->connection, token.text);

        return r < 0 ? from_library(ctl, r) : print_object(ctl, OBJECT(NUMBER("n_revoked", 1)));
}

static int drop_unclaimed(struct shmctl *ctl) {
        struct msg_dropped dropped;
        int r = inspect_drop_unclaimed(ctl->connection, ctl->heap, &dropped);

        if (r < 0)
                return from_library(ctl, r);
        if (wants_legend(ctl))
                printf("Revoked %" PRIu64 " unclaimed token%s.\n", dropped.n_revoked,
                       plural(dropped.n_revoked));
        if (wants_legend(ctl) && dropped.n_left > 0)
                printf("Left %" PRIu64 " that only their exporters, the heap's owner or an "
                       "administrator may revoke.\n",
                       dropped.n_left);
        return print_object(ctl, OBJECT(NUMBER("n_revoked", dropped.n_revoked),
                                        NUMBER("n_left", dropped.n_left)));
}

int verb_drop(struct shmctl *ctl) {
        int n;

        if (ctl->unclaimed)
                return drop_unclaimed(ctl);
        n = inspect_drop(ctl->connection, ctl->id);
        if (n < 0)
                return from_library(ctl, n);
        if (wants_legend(ctl))
                printf("Revoked %d token%s of buffer %" PRIu64 ".\n", n, plural(n), ctl->id);
        return print_object(ctl, OBJECT(NUMBER("id", ctl->id), NUMBER("n_revoked", n)));
}
