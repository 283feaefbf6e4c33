/* SPDX-License-Identifier: MIT */

/* Making, taking over and joining channels. */

#include <inttypes.h>

#include "base/text.h"
#include "daemon/model/channel-rules.h"

static int add_buffers(const struct model *model, struct channel *channel,
                       const struct session *session, size_t n, const uint64_t ids[],
                       struct error *error) {
        uint64_t size = channel->slot_size;

        if (n != 1 && n != channel->n_slots)
                return fail(error, -EINVAL, "a channel needs one buffer, or one for each slot");
        if (n == 1)
                size += (channel->n_slots - 1) * channel_stride(channel->heap->device, size);
        for (size_t i = 0; i < n; i++) {
                struct buffer *buffer;
                int r = reference_find(model, session, &(struct msg_reference){ ids[i], true },
                                       &buffer, error);

                if (r < 0)
                        return r;
                if (!buffer_suits_channel(buffer, channel->heap) || buffer->size != size)
                        return fail(error, -EINVAL,
                                    "buffer %" PRIu64 " was not allocated for this channel",
                                    ids[i]);
                channel_add_buffer(channel, buffer);
        }
        return 0;
}

static int check_takeover(const struct session *session, const struct channel *channel,
                          const struct msg_channel_open *request, struct error *error) {
        if (request->slot_size != channel->slot_size || request->n_slots != channel->n_slots)
                return fail(error, -EEXIST,
                            "channel \"%.256s\" has %" PRIu32 " slots of %" PRIu64
                            " bytes, not %" PRIu64 " of %" PRIu64
                            ": ask for that shape, or close all its ends",
                            channel->name, channel->n_slots, channel->slot_size, request->n_slots,
                            request->slot_size);
        if (channel->sender)
                return fail(error, -EBUSY, "%s is sending on channel \"%.256s\"",
                            session_as_seen_by(channel->sender->session, session->user).text,
                            channel->name);
        return 0;
}

static int check_room(const struct channel *channel, struct end_flags flags, struct error *error) {
        uint32_t n_latest = 1;

        if (channel->n_receivers >= PROTO_RECEIVERS_MAX)
                return fail(error, -E2BIG,
                            "channel \"%.256s\" has %d receivers, which is the limit",
                            channel->name, PROTO_RECEIVERS_MAX);
        LIST_FOREACH (struct end, end, &channel->ends, channel_link)
                n_latest += end->flags.latest && !end->flags.send;
        if (flags.latest && channel->n_slots < PROTO_SLOTS_FOR_LATEST(n_latest))
                return fail(error, -E2BIG,
                            "channel \"%.256s\" has %" PRIu32 " slot%s, and needs %" PRIu32
                            " for %" PRIu32 " `SHMC_LATEST` receiver%s: raise the sender's n_slots",
                            channel->name, channel->n_slots, plural(channel->n_slots),
                            PROTO_SLOTS_FOR_LATEST(n_latest), n_latest, plural(n_latest));
        return 0;
}

static void choose_seat(struct model *model, struct end *end) {
        struct channel *channel = end->channel;
        uint64_t members = 0;

        end->seat = end->node.key;
        end->start = end->flags.latest ? NO_CURSOR : channel->backlog;
        LIST_FOREACH (struct end, other, &channel->ends, channel_link)
                if (other != end && end->flags.shared && other->flags.shared && !other->has_left) {
                        end->seat = other->seat;
                        end->start = other->start;
                }
        LIST_FOREACH (struct end, other, &channel->ends, channel_link)
                if (other != end && other->seat == end->seat)
                        members |= UINT64_C(1) << other->member;
        end->member = (uint32_t)__builtin_ctzll(~members);

        if (channel->backlog != NO_CURSOR) {
                channel->backlog = NO_CURSOR;
                model_mark(model, OBJECT_CHANNEL, &channel->node);
        }
}

static int add_end(struct model *model, struct receipt *receipt, struct channel *channel,
                   struct end_flags flags, struct error *error) {
        struct end *end = end_new(model, model_new_id(model), channel, receipt->session, flags);

        if (!end)
                return fail_oom(error);
        if (!flags.send)
                choose_seat(model, end);
        receipt->opened = (struct msg_reference){ end->node.key, flags.send };
        return 0;
}

int channel_open(struct model *model, struct receipt *receipt, struct heap *heap,
                 const struct msg_channel_open *request, size_t n_buffers, const uint64_t buffers[],
                 struct error *error) {
        struct end_flags flags = end_flags_decode(request->flags);
        struct channel *channel = channel_find(heap, request->name);
        struct session *session = receipt->session;
        int r;

        r = heap_check_access(model, heap, session, flags.send ? MAY_WRITE : MAY_READ,
                              flags.send ? "send frames in" : "receive frames in", error);
        if (r < 0)
                return r;
        /* The caller may know of a close or a death that has not had its turn here yet. */
        if (channel)
                channel_remove_gone_ends(model, channel, NULL);
        channel = channel_find(heap, request->name);

        if (!channel && !flags.send)
                return fail(error, -ENOENT,
                            "heap %s has no channel \"%.256s\": shmctl channels lists them, and "
                            "`wait_usec` waits for a sender to make it",
                            heap->name, request->name);
        if (channel)
                r = flags.send ? check_takeover(session, channel, request, error)
                               : check_room(channel, flags, error);
        if (r >= 0)
                r = user_check(model, session->user, LIMIT_CHANNELS, channel ? 1 : 2, error);
        if (r < 0 || channel || n_buffers == 0)
                return r < 0 || !channel ? r : add_end(model, receipt, channel, flags, error);

        channel = channel_new(model, model_new_ids(model, 2), heap, request->name,
                              request->slot_size, (uint32_t)request->n_slots, session->user);
        if (!channel)
                return fail_oom(error);
        r = add_buffers(model, channel, session, n_buffers, buffers, error)
                    ?: add_end(model, receipt, channel, flags, error);
        channel_free_if_unused(model, channel);
        return r;
}

int channel_import(struct model *model, struct receipt *receipt, const struct end *end,
                   uint64_t index, struct error *error) {
        const struct channel *channel = end->channel;
        int r;

        if (index >= channel->n_buffers)
                return fail(error, -ERANGE, "channel \"%.256s\" has no buffer number %" PRIu64,
                            channel->name, index);
        r = reference_take(model, receipt->session, channel->buffers[index], end->flags.send,
                           error);
        if (r >= 0)
                receipt->items[receipt->n_items++] =
                        (struct receipt_item){ .buffer = channel->buffers[index]->node.key,
                                               .writable = end->flags.send };
        return r;
}
