/* SPDX-License-Identifier: MIT */

/* What several verbs say about a channel's ends. */

#pragma once

#include "client/shmctl/format.h"
#include "client/shmctl/snapshot.h"

static inline bool is_sender(const struct msg_end_row *end) {
        return end->flags & PROTO_SEND;
}

/* These two give NULL if there is none. The slowest receiver keeps the most slots. */
const struct msg_end_row *find_sender(const struct channel_copy *channel);
const struct msg_end_row *find_slowest(const struct channel_copy *channel);
uint64_t count_receivers(const struct channel_copy *channel);
/* The slots that the sender cannot have because of @receiver, or of its pool. */
uint64_t count_kept_slots(const struct channel_copy *channel, const struct msg_end_row *receiver);

static inline bool holds_up_sender(const struct channel_copy *channel,
                                   const struct msg_end_row *receiver) {
        return receiver && count_kept_slots(channel, receiver) >= channel->row.n_slots;
}

/* "open", "closed" or "died". */
const char *sender_state_name(const struct channel_copy *channel);
/* "decoder[311]", or @otherwise for no end. It lasts to the end of the enclosing block. */
#define END_TEXT(end, otherwise) ((end) ? SENTENCE("%s[%u]", (end)->name, (end)->pid) : (otherwise))
/* "8x24M" */
struct word format_slots(const struct channel_copy *channel);
