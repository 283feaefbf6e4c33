/* SPDX-License-Identifier: MIT */

/* The saved kinds of channels and their ends. Their areas are with the keeper. */

#include "daemon/model/channel.h"
#include "daemon/state/entries.h"

/* Its buffers' ids follow, as bare 64-bit fields. */
/* clang-format off */
LOCAL_RECORD(saved_channel,
        (uint64_t, heap, slot_size, n_ended, died, backlog)
        (uint32_t, n_slots, uid)
        (const char *, name));
/* clang-format on */

_Static_assert(ENTRY_SIZE_MAX >= 128 + PROTO_SET_TEXT_MAX + PROTO_SLOTS_MAX * 8, "a channel fits");

static void write_channel(struct wire *wire, const struct tree_node *node) {
        const struct channel *channel = CONTAINER_OF(node, struct channel, node);

        wire_put(wire, saved_channel, .heap = channel->heap->node.key,
                 .slot_size = channel->slot_size, .n_ended = channel->n_ended,
                 .died = channel->died, .backlog = channel->backlog, .n_slots = channel->n_slots,
                 .uid = (uint32_t)channel->user->node.key, .name = channel->name);
        for (size_t i = 0; i < channel->n_buffers; i++)
                wire_u64(wire, &channel->buffers[i]->node.key);
}

static int add_channel(struct model *model, const struct entry *entry,
                       const struct saved_channel *record, struct channel **ret) {
        struct msg_channel_open shape = { "", record->name, PROTO_SEND, record->slot_size,
                                          record->n_slots };
        struct heap *heap = TREE_FIND(&model->heaps, record->heap, struct heap);
        struct channel *channel;
        struct error ignored;
        struct user *user;

        if (!heap || heap->removed || proto_check_channel(&shape, &ignored) < 0 ||
            channel_find(heap, record->name) || !entry_note_id(model, entry->id + 1))
                return -EUCLEAN;
        user = user_get(model, record->uid);
        channel = user ? channel_new(model, entry->id, heap, record->name, record->slot_size,
                                     record->n_slots, user)
                       : NULL;
        if (!channel)
                return -ENOMEM;

        while (wire_has_more(entry->wire)) {
                struct buffer *buffer;
                uint64_t id = 0;

                wire_u64(entry->wire, &id);
                buffer = TREE_FIND(&model->buffers, id, struct buffer);
                if (!buffer || channel->n_buffers == channel->n_slots ||
                    !buffer_suits_channel(buffer, heap))
                        return -EUCLEAN;
                channel_add_buffer(channel, buffer);
        }
        *ret = channel;
        return 0;
}

static int restore_channel(struct model *model, const struct entry *entry) {
        struct channel *channel = CONTAINER_OF(entry->node, struct channel, node);
        struct saved_channel record = {};
        int r;

        if (entry->gone) {
                if (!list_is_empty(&channel->ends))
                        return -EUCLEAN;
                channel_free(model, channel);
                return 0;
        }

        if (wire_record(entry->wire, saved_channel, &record) < 0)
                return -EUCLEAN;
        r = channel ? 0 : add_channel(model, entry, &record, &channel);
        if (r < 0)
                return r;
        channel->n_ended = record.n_ended;
        channel->died = record.died;
        channel->backlog = record.backlog;
        return 0;
}

const struct saved_kind saved_kind_channel = {
        .type = 14,
        .description = "channel",
        .tree = offsetof(struct model, channels),
        .write = write_channel,
        .restore = restore_channel,
};

/* clang-format off */
LOCAL_RECORD(saved_end,
        (uint64_t, channel, session, flags, seat, start)
        (uint32_t, member)
        (bool, has_left));
/* clang-format on */

static void write_end(struct wire *wire, const struct tree_node *node) {
        const struct end *end = CONTAINER_OF(node, struct end, node);

        wire_put(wire, saved_end, .channel = end->channel->node.key,
                 .session = end->session->node.key, .flags = end_flags_encode(end->flags),
                 .seat = end->seat, .start = end->start, .member = end->member,
                 .has_left = end->has_left);
}

static int restore_end(struct model *model, const struct entry *entry) {
        struct end *end = CONTAINER_OF(entry->node, struct end, node);
        struct saved_end record = {};
        struct channel *channel;
        struct session *session;
        struct end_flags flags;

        if (entry->gone) {
                end_free(model, end);
                return 0;
        }

        wire_record(entry->wire, saved_end, &record);
        channel = TREE_FIND(&model->channels, record.channel, struct channel);
        session = TREE_FIND(&model->sessions, record.session, struct session);
        flags = end_flags_decode(record.flags);
        if (entry->wire->error || !channel || !session || record.member >= PROTO_RECEIVERS_MAX ||
            (!flags.send && !entry_note_id(model, record.seat)))
                return -EUCLEAN;
        if (!end) {
                if (flags.send ? !!channel->sender : channel->n_receivers == PROTO_RECEIVERS_MAX)
                        return -EUCLEAN;
                end = end_new(model, entry->id, channel, session, flags);
                if (!end)
                        return -ENOMEM;
                end->seat = record.seat;
                end->start = record.start;
                end->member = record.member;
        }
        end->has_left = record.has_left;
        return 0;
}

const struct saved_kind saved_kind_end = {
        .type = 15,
        .description = "channel's end",
        .tree = offsetof(struct model, ends),
        .write = write_end,
        .restore = restore_end,
};
