/* SPDX-License-Identifier: MIT */

/* The life of a channel and its ends, and what an end leaves behind. */

#include <search.h>
#include <string.h>

#include "daemon/model/channel.h"
#include "proto/areas.h"

struct channel *channel_find(const struct heap *heap, const char *name) {
        struct channel **found = tfind(&name, &heap->channels, model_compare_names);

        return found ? *found : NULL;
}

/* Large slots start on a page, for whoever maps or registers one. */
uint64_t channel_stride(const struct device *device, uint64_t slot_size) {
        return align_up(packed_size(device, slot_size), slot_size >= page_size() ? page_size() : 1);
}

bool buffer_suits_channel(const struct buffer *buffer, const struct heap *heap) {
        const struct segment *segment = buffer->segment;

        return segment->heap == heap && segment->flags.dedicated && !segment->flags.draft &&
               !segment->member.version && !segment->has_slots;
}

struct channel *channel_new(struct model *model, uint64_t id, struct heap *heap, const char *name,
                            uint64_t slot_size, uint32_t n_slots, struct user *user) {
        size_t buffers_size = n_slots * sizeof(struct buffer *), name_size = strlen(name) + 1;
        CLEANUP_FREE struct channel *channel = malloc(sizeof(*channel) + buffers_size + name_size);

        if (!channel)
                return NULL;
        *channel = (struct channel){ .node.key = id,
                                     .heap = heap,
                                     .user = user,
                                     .slot_size = slot_size,
                                     .n_slots = n_slots,
                                     .backlog = NO_CURSOR };
        channel->name = memcpy(channel->buffers + n_slots, name, name_size);
        if (!tsearch(channel, &heap->channels, model_compare_names))
                return NULL;
        list_init(&channel->ends);
        list_init(&channel->changed_link);
        model_add(model, OBJECT_CHANNEL, &model->channels, &channel->node);
        charge_take(&channel->charges.count, user, LIMIT_CHANNELS, 1);
        charge_take(&channel->charges.memory, user, RESOURCE_OTHER_BYTES,
                    align_up(sender_area_size(n_slots), page_size()) + page_size());
        return TAKE(channel);
}

void channel_add_buffer(struct channel *channel, struct buffer *buffer) {
        buffer->segment->has_slots = true;
        channel->buffers[channel->n_buffers++] = buffer;
}

static void unlink_channel(struct model *model, struct channel *channel) {
        model_remove(model, OBJECT_CHANNEL, &model->channels, &channel->node);
        tdelete(channel, &channel->heap->channels, model_compare_names);
        list_remove(&channel->changed_link);
        charge_drop(&channel->charges.count);
        charge_drop(&channel->charges.memory);
        for (size_t i = 0; i < channel->n_buffers; i++)
                channel->buffers[i]->segment->has_slots = false;
}

void channel_free(struct model *model, struct channel *channel) {
        unlink_channel(model, channel);
        free(channel);
}

void channel_free_if_unused(struct model *model, struct channel *channel) {
        if (!list_is_empty(&channel->ends))
                return;
        model->hooks->forget_channel(model, channel);
        unlink_channel(model, channel);
        for (size_t i = 0; i < channel->n_buffers; i++)
                buffer_free_if_unused(model, channel->buffers[i]);
        turns_add_effort(&model->turns, channel->n_buffers * EFFORT_ITEM);
        free(channel);
}

void channel_note_change(struct model *model, struct channel *channel) {
        list_append(&model->changed_channels, &channel->changed_link);
}

struct end *end_new(struct model *model, uint64_t id, struct channel *channel,
                    struct session *session, struct end_flags flags) {
        struct end *end = malloc(sizeof(*end));

        if (!end)
                return NULL;
        *end = (struct end){ .node.key = id,
                             .session_node.key = id,
                             .channel = channel,
                             .session = session,
                             .flags = flags };
        list_add(&channel->ends, &end->channel_link);
        if (flags.send)
                channel->sender = end;
        else
                channel->n_receivers++;
        tree_insert(&session->ends, &end->session_node);
        model_add(model, OBJECT_END, &model->ends, &end->node);
        charge_take(&end->charges.count, session->user, LIMIT_CHANNELS, 1);
        charge_take(&end->charges.memory, session->user, RESOURCE_OTHER_BYTES,
                    flags.send ? 0 : align_up(seat_area_size(channel->n_slots), page_size()));
        channel_note_change(model, channel);
        return end;
}

void end_free(struct model *model, struct end *end) {
        model_remove(model, OBJECT_END, &model->ends, &end->node);
        tree_remove(&end->session->ends, &end->session_node);
        list_remove(&end->channel_link);
        if (end->flags.send)
                end->channel->sender = NULL;
        else
                end->channel->n_receivers--;
        charge_drop(&end->charges.count);
        charge_drop(&end->charges.memory);
        free(end);
}

struct end *end_find(const struct session *session, uint64_t id) {
        return CONTAINER_OF(tree_find(&session->ends, id), struct end, session_node);
}

/* A sender whose open failed is not counted, unless it was the first: its receivers wait for it. */
static void note_ending(struct model *model, struct channel *channel,
                        const struct end_report *report) {
        uint64_t bit = UINT64_C(1) << (channel->n_ended + 1) % AREA_ENDINGS_KEPT;

        if (!report->has_started && channel->n_ended > 0)
                return;
        channel->n_ended++;
        channel->died = report->has_closed ? channel->died & ~bit : channel->died | bit;
        model_mark(model, OBJECT_CHANNEL, &channel->node);
}

static void note_leaving(struct model *model, struct end *end, const struct end_report *report) {
        struct channel *channel = end->channel;

        end->has_left = true;
        model_mark(model, OBJECT_END, &end->node);
        LIST_FOREACH (struct end, other, &channel->ends, channel_link)
                if (!other->flags.send && !other->has_left)
                        return;
        channel->backlog = end->flags.latest ? NO_CURSOR : report->cursor;
        model_mark(model, OBJECT_CHANNEL, &channel->node);
}

struct finding {
        struct end *end;
        struct end_report report;
};

/* Ends that died have no time of leaving, and come last. */
static int compare_leaving(const void *a, const void *b) {
        const struct finding *x = a, *y = b;

        return compare_u64(x->report.left_at - 1, y->report.left_at - 1);
}

/* Which receiver was the only one depends on the order in which they left, and that need not be the
 * order in which their notices are read. */
void channel_remove_gone_ends(struct model *model, struct channel *channel,
                              const struct end *closing) {
        struct finding findings[PROTO_RECEIVERS_MAX + 1];
        size_t n = 0;

        LIST_FOREACH (struct end, end, &channel->ends, channel_link) {
                findings[n] = (struct finding){ .end = end };
                model->hooks->examine_end(model, end, &findings[n].report);
                findings[n++].report.is_gone |= end == closing || end->session->ended;
        }
        turns_add_effort(&model->turns, n * EFFORT_STEP);
        qsort(findings, n, sizeof(findings[0]), compare_leaving);

        for (const struct finding *found = findings; found < findings + n; found++) {
                struct end *end = found->end;

                if (!end->flags.send && !end->has_left &&
                    (found->report.left_at || found->report.is_gone))
                        note_leaving(model, end, &found->report);
                if (!found->report.is_gone)
                        continue;
                if (end->flags.send)
                        note_ending(model, channel, &found->report);
                model->hooks->forget_end(model, end);
                end_free(model, end);
                channel_note_change(model, channel);
        }
        channel_free_if_unused(model, channel);
}

void channel_lose(struct model *model, struct channel *channel) {
        model->hooks->channel_lost(model, channel);
        LIST_FOREACH (struct end, end, &channel->ends, channel_link) {
                model->hooks->forget_end(model, end);
                end_free(model, end);
        }
        channel_free_if_unused(model, channel);
}

void end_close(struct model *model, struct session *session, uint64_t id) {
        const struct end *end = end_find(session, id);

        if (end)
                channel_remove_gone_ends(model, end->channel, end);
}
