/* SPDX-License-Identifier: MIT */

/* What keeps a buffer, a set's version or an empty segment alive. */

#pragma once

#include "client/shmctl/json.h"
#include "client/shmctl/snapshot.h"

struct holders {
        const struct msg_holder *listed;
        uint32_t n_listed, n_clients, n_tokens;
        const char *set;      /* NULL or "" if none does */
        bool marks_read_only; /* in the text */
};

static inline struct holders holders_of_buffer(const struct msg_buffer_row *buffer,
                                               const struct msg_holder listed[]) {
        return (struct holders){ .listed = listed,
                                 .n_listed = buffer->n_listed,
                                 .n_clients = buffer->n_holders,
                                 .n_tokens = buffer->n_holding_tokens,
                                 .set = buffer->set,
                                 .marks_read_only = true };
}

static inline struct holders holders_of_segment(const struct segment_copy *segment) {
        return (struct holders){ segment->mappers, segment->row.n_listed,
                                 .n_clients = segment->row.n_holders };
}

json_t *holders_to_json(struct shmctl *ctl, struct holders holders);
/* The caller frees these two. They give NULL for no text.
 * "set net, loader[311], worker[312] (ro), 3 more clients, 1 token" */
char *holders_to_text(struct holders holders);
/* "loader.service, worker.service": those of the clients that the text names. */
char *holders_to_units(struct shmctl *ctl, struct holders holders);
