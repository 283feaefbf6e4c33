/* SPDX-License-Identifier: MIT */

/*
 * A sender's mailbox, in which it finds each new seat's area. What waits there counts against the
 * daemon's descriptor limit and cannot be taken back, so it is limited and charged until it is
 * read.
 */

#pragma once

#include "daemon/front/channel-file.h"

/* For a sender whose channel has its own files. */
int mailbox_provide(struct server *server, const struct end *sender);
/* Sends those of the channel's @seats that are new, as far as there is room. They are in the order
 * of their ids, each given by one of its ends. Returns whether the sender may have waited for that.
 */
bool mailbox_introduce(struct server *server, const struct end *sender, size_t n_seats,
                       const struct end *const seats[]);
void mailbox_remove(struct server *server, const struct end *sender);
