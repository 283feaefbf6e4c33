/* SPDX-License-Identifier: MIT */

/* The verb channels: each channel, its sender, and how far its receivers are behind. */

#include <inttypes.h>

#include "client/shmctl/channel-ends.h"
#include "client/shmctl/listing.h"
#include "client/shmctl/process.h"
#include "client/shmctl/selection.h"
#include "client/shmctl/users.h"
#include "client/shmctl/verbs.h"

static const char *kind_of(const struct msg_end_row *receiver) {
        return receiver->flags & PROTO_LATEST   ? "latest"
               : receiver->flags & PROTO_SHARED ? "shared"
                                                : "every";
}

static json_t *end_to_json(struct shmctl *ctl, const struct msg_end_row *end) {
        return OBJECT(CLIENT_MEMBERS(ctl, end));
}

static int add_object(struct listing *listing, const struct channel_copy *channel) {
        const struct msg_end_row *sender = find_sender(channel);
        const struct msg_channel_row *row = &channel->row;
        json_t *receivers = json_array();

        ARRAY_FOREACH (end, &channel->ends) {
                json_t *receiver = is_sender(end) ? NULL : end_to_json(listing->ctl, end);

                if (!receiver)
                        continue;
                json_object_update_new(
                        receiver, OBJECT(TEXT("kind", kind_of(end)), NUMBER("behind", end->behind),
                                         NUMBER("held", end->held),
                                         BOOLEAN("holds_up", holds_up_sender(channel, end))));
                json_array_append_new(receivers, receiver);
        }
        return listing_add_object(
                listing,
                OBJECT(TEXT("name", row->name), TEXT("heap", row->heap),
                       TEXT("device", row->device), NUMBER("slot_size", row->slot_size),
                       NUMBER("n_slots", row->n_slots), NUMBER("size", row->size),
                       NUMBER("n_sent", row->n_sent), NUMBER("age_usec", row->age_usec),
                       TEXT("state", sender_state_name(channel)),
                       { "sender", sender ? end_to_json(listing->ctl, sender) : json_null() },
                       { "receivers", receivers }));
}

static void rank(struct listing *listing, const struct channel_copy *channel) {
        listing_rank(listing, "size", NULL, ~channel->row.size);
        listing_rank(listing, "name", channel->row.name, 0);
        listing_rank(listing, "heap", channel->row.heap, 0);
}

/* @receiver is NULL for a channel that has none. */
static int add_row(struct listing *listing, const struct channel_copy *channel,
                   const struct msg_end_row *receiver) {
        const struct msg_end_row *sender = find_sender(channel);
        bool holds_up = holds_up_sender(channel, receiver);

        rank(listing, channel);
        return listing_add_row(
                listing, holds_up ? COLOR_WARNING : NULL,
                ROW(NAME_CELL("NAME", channel->row.name), NAME_CELL("HEAP", channel->row.heap),
                    NUMBER_CELL("SLOTS", format_slots(channel).text),
                    COUNT_CELL("SENT", channel->row.n_sent),
                    NAME_CELL("SENDER", END_TEXT(sender, sender_state_name(channel))),
                    NAME_CELL("RECEIVER", END_TEXT(receiver, NULL)),
                    { "KIND", receiver && receiver->flags ? kind_of(receiver) : NULL,
                      COLUMN_OPTIONAL },
                    COUNT_CELL_IF(receiver, "BEHIND", receiver->behind),
                    COUNT_CELL_IF(receiver, "HELD", receiver->held),
                    { "HOLDS UP", holds_up ? "yes" : NULL, COLUMN_OPTIONAL }));
}

static int add_channel(struct listing *listing, const struct channel_copy *channel) {
        int r = 0;

        if (listing->ctl->json) {
                rank(listing, channel);
                return add_object(listing, channel);
        }
        ARRAY_FOREACH (end, &channel->ends)
                if (r >= 0 && !is_sender(end))
                        r = add_row(listing, channel, end);
        return count_receivers(channel) > 0 ? r : add_row(listing, channel, NULL);
}

static bool selects_channel(struct shmctl *ctl, const struct channel_copy *channel) {
        bool has_process = !ctl->pid && !ctl->user && !ctl->unit;

        ARRAY_FOREACH (end, &channel->ends)
                has_process = has_process || selects_process(ctl, end->pid, end->uid);
        return has_process && selects_device(ctl, channel->row.device) &&
               selects_size_and_age(ctl, channel->row.size, channel->row.age_usec);
}

int verb_channels(struct shmctl *ctl) {
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        CLEANUP(snapshot_done) struct snapshot snapshot = {};
        int r = selection_check(ctl) ?: snapshot_take(&snapshot, ctl, SNAPSHOT_CHANNELS);
        uint64_t n = 0;

        ARRAY_FOREACH (channel, &snapshot.channels)
                if (r >= 0 && selects_channel(ctl, channel)) {
                        r = add_channel(&listing, channel);
                        n++;
                }
        return r < 0 ? r : listing_finish_counting(&listing, n, "channel");
}
