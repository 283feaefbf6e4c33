/* SPDX-License-Identifier: MIT */

/* Tells from a channel's row who sends, and who keeps its slots. */

#include <inttypes.h>

#include "client/shmctl/channel-ends.h"

const struct msg_end_row *find_sender(const struct channel_copy *channel) {
        ARRAY_FOREACH (end, &channel->ends)
                if (is_sender(end))
                        return end;
        return NULL;
}

/* Within a pool, the member that holds the most. */
const struct msg_end_row *find_slowest(const struct channel_copy *channel) {
        const struct msg_end_row *slowest = NULL;

        ARRAY_FOREACH (end, &channel->ends)
                if (!is_sender(end) &&
                    (!slowest || (compare_u64(count_kept_slots(channel, end),
                                              count_kept_slots(channel, slowest))
                                          ?: compare_u64(end->held, slowest->held)) > 0))
                        slowest = end;
        return slowest;
}

uint64_t count_receivers(const struct channel_copy *channel) {
        uint64_t n = 0;

        ARRAY_FOREACH (end, &channel->ends)
                n += !is_sender(end);
        return n;
}

uint64_t count_kept_slots(const struct channel_copy *channel, const struct msg_end_row *receiver) {
        uint64_t n = receiver->flags & PROTO_LATEST ? 0 : receiver->behind;

        ARRAY_FOREACH (end, &channel->ends)
                if (end == receiver || end->flags & receiver->flags & PROTO_SHARED)
                        n = add_saturating(n, end->held);
        return min_u64(n, channel->row.n_slots);
}

const char *sender_state_name(const struct channel_copy *channel) {
        return channel->row.state == PROTO_SENDER_OPEN     ? "open"
               : channel->row.state == PROTO_SENDER_CLOSED ? "closed"
                                                           : "died";
}

struct word format_slots(const struct channel_copy *channel) {
        return format_word("%" PRIu64 "x%s", channel->row.n_slots,
                           format_bytes(channel->row.slot_size).text);
}
