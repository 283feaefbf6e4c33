/* SPDX-License-Identifier: MIT */

/* Marks lost segments, and ends what would keep them for ever. */

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/model/channel.h"
#include "daemon/model/loss.h"
#include "daemon/model/parking.h"
#include "daemon/model/set-rules.h"

/* For so long, an import is told why it fails. */
#define LOST_TOKEN_USEC (3600 * USEC_PER_SEC)

static bool is_newly_lost(const struct segment *segment, const struct device *device) {
        return segment_home(segment)->device == device && segment->node.key <= device->lost_up_to &&
               segment->state == SEGMENT_READY && !segment->is_lost;
}

static struct log_subject subject_of(const struct heap *heap) {
        return (struct log_subject){ .message_id = MESSAGE_MEMORY_LOST,
                                     .heap = heap->name,
                                     .device = heap->device->name };
}

static void lose_buffer(struct model *model, struct buffer *buffer) {
        uint64_t expiry = now_usec() + LOST_TOKEN_USEC;
        struct heap *heap = buffer->segment->heap;

        heap->used -= buffer->size;
        heap->n_buffers--;
        for (struct token *token = buffer->first_token; token; token = token->next)
                if (token->expiry > expiry) {
                        token->expiry = expiry;
                        timer_arm(model, &token->timer, expiry);
                }
}

static void lose_segments(struct model *model, struct heap *heap) {
        struct log_subject subject = subject_of(heap);
        uint64_t n_buffers = 0, size = 0;

        LIST_FOREACH (struct segment, segment, &heap->segments, heap_link)
                if (is_newly_lost(segment, heap->device)) {
                        n_buffers += segment->n_buffers;
                        size += segment->size;
                        segment_lose(model, segment);
                }
        if (n_buffers > 0)
                log_entry(LOG_ERR, &subject, "Lost %" PRIu64 " buffer%s in %s of heap %s: %s.",
                          n_buffers, plural(n_buffers), SIZE_TEXT(size), heap->name,
                          heap->device->loss);
}

static void lose_set(struct model *model, struct version *version) {
        const struct member *member = TREE_FROM(&version->members, 0, struct member);
        struct set *set = version->set;
        struct log_subject subject = subject_of(set->heap);

        if (version != set->newest || !member || !member->buffer->segment->is_lost)
                return;
        log_entry(LOG_ERR, &subject, "Lost set \"%s\" of heap %s, version %" PRIu64 " with %s: %s.",
                  set->name, set->heap->name, version->number, SIZE_TEXT(version->size),
                  set->heap->device->loss);
        set_drop_newest(model, set);
}

static void lose_channel(struct model *model, struct channel *channel) {
        struct log_subject subject = subject_of(channel->heap);
        bool is_lost = false;

        for (size_t i = 0; i < channel->n_buffers; i++)
                is_lost |= channel->buffers[i]->segment->is_lost;
        if (!is_lost)
                return;
        log_entry(LOG_ERR, &subject, "Lost channel \"%s\" of heap %s: %s.", channel->name,
                  channel->heap->name, channel->heap->device->loss);
        channel_lose(model, channel);
}

void device_lose_memory(struct model *model, struct device *device) {
        if (device->lost_up_to == 0)
                return;
        parking_lose_card(model, device);
        TREE_FOREACH (struct buffer, buffer, &model->buffers)
                if (is_newly_lost(buffer->segment, device))
                        lose_buffer(model, buffer);
        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (heap->device == device)
                        lose_segments(model, heap);
        TREE_FOREACH (struct version, version, &model->versions)
                lose_set(model, version);
        TREE_FOREACH (struct channel, channel, &model->channels)
                lose_channel(model, channel);
}
