/* SPDX-License-Identifier: MIT */

/* Handing out the means to map a segment. Handles that serve any process are cached, so that most
 * grants need no word with the keeper. */

#pragma once

#include "daemon/front/request.h"

/* Takes over the handle's descriptor, and may keep nothing. */
void grants_remember(struct server *server, const struct segment *segment, bool writable,
                     struct hal_handle *handle);
void grants_forget(struct server *server, const struct segment *segment);
void grants_forget_all(struct server *server);

/* Writes a grant into the reply and counts it, or fails and does neither. */
int grant_put(struct request *request, struct segment *segment, bool writable,
              const struct hal_handle *handle, struct error *error);
/* The same with a remembered handle. Returns 1, or 0 if there is none. */
int grant_put_remembered(struct request *request, struct segment *segment, bool writable,
                         struct error *error);

/* The same unless the client has that access already. Returns whether it wrote a grant. */
bool grant_put_if_lacking(struct request *request, struct segment *segment, bool writable);

/* Each handle takes one of the keeper's descriptors until it has been sent, so only so many are
 * asked for at a time. Whoever asks counts it in n_handles_asked, and notes the answer. */
static inline bool grants_may_ask(const struct server *server) {
        return server->n_handles_asked < server->queued_fds_max;
}
/* For a handle that comes with a new segment, and only saves a round trip. Making a segment can
 * take long, so these leave half of the room to the others. */
static inline bool grants_may_ask_early(const struct server *server) {
        return server->n_handles_asked < server->queued_fds_max / 2;
}
void grants_note_answer(struct server *server);
