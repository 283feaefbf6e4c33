/* SPDX-License-Identifier: MIT */
#pragma once

/* What keeps a buffer or a set's version alive. */

#include "client/shmctl/listing.h"

struct holders {
        const struct msg_holder *listed;
        uint32_t n_listed, n_clients, n_tokens;
        const char *set;      /* NULL or "" if none does */
        bool marks_read_only; /* in the text */
};

/* Both give NULL without memory. */
json_t *holders_to_json(struct holders holders);
/* "set net, loader[311], worker[312] (ro), 3 more clients, 1 token" */
char *holders_to_text(struct holders holders);
