/* SPDX-License-Identifier: MIT */

/* The saved kinds of heaps, their segments, and the attachments to those. */

#include <string.h>

#include "base/text.h"
#include "daemon/model/segment.h"
#include "daemon/state/entries.h"

struct saved_heap {
        const char *name, *device;
        uint32_t origin;
        bool removed;
        struct heap_settings settings;
        const char *tenant, *readers; /* left out if both are empty */
        uint64_t last_use;            /* only after those, and left out if 0 */
};

static void saved_heap_fields(struct wire *restrict wire, struct saved_heap *record) {
        uint64_t flags = heap_flags_encode(record->settings.flags);

        wire_string(wire, &record->name);
        wire_string(wire, &record->device);
        wire_u32(wire, &record->origin);
        wire_bool(wire, &record->removed);
        wire_u64(wire, &flags);
        record->settings.flags = heap_flags_decode(flags);
        wire_u64(wire, &record->settings.max_size);
        wire_u64(wire, &record->settings.guard_sample);
        wire_u32(wire, &record->settings.uid);
        wire_u32(wire, &record->settings.gid);
        wire_u32(wire, &record->settings.mode);
        if (wire->writing ? *record->tenant || *record->readers : wire_has_more(wire)) {
                wire_string(wire, &record->tenant);
                wire_string(wire, &record->readers);
                if (wire->writing ? record->last_use != 0 : wire_has_more(wire))
                        wire_u64(wire, &record->last_use);
        }
}

static void write_heap(struct wire *wire, const struct tree_node *node) {
        const struct heap *heap = CONTAINER_OF(node, struct heap, node);

        wire_put(wire, saved_heap, .name = heap->name, .device = heap->device->name,
                 .origin = heap->origin, .removed = heap->removed, .settings = heap->settings,
                 .tenant = heap->settings.tenant, .readers = heap->settings.readers,
                 .last_use = heap->last_use);
}

/* With those that are parked in it. */
static bool has_segments(const struct heap *heap) {
        return !list_is_empty(&heap->segments) || heap->n_segments > 0;
}

static int restore_heap(struct model *model, const struct entry *entry) {
        struct heap *heap = CONTAINER_OF(entry->node, struct heap, node);
        struct hal_name device_name;
        struct saved_heap record = { .tenant = "", .readers = "" };
        struct device *device;
        struct error ignored;

        if (entry->gone) {
                if (heap->sets || has_segments(heap))
                        return -EUCLEAN;
                heap_free(model, heap);
                return 0;
        }

        if (wire_record(entry->wire, saved_heap, &record) < 0 || record.origin >= N_HEAP_ORIGINS ||
            strlen(record.name) >= HEAP_NAME_SIZE || !text_is_printable(record.name) ||
            hal_name_parse(record.device, &device_name, &ignored) < 0 ||
            (*record.tenant && tenant_name_check(record.tenant, &ignored) < 0) ||
            readers_add(record.settings.readers, record.readers, false, &ignored) < 0 ||
            (!record.removed && heap_find(model, record.name) != heap))
                return -EUCLEAN;
        device = device_get(model, device_name);
        if (device && !heap)
                heap = heap_new(model, entry->id, record.name, device, record.removed);
        if (!device || !heap)
                return -ENOMEM;
        if ((heap->device != device && has_segments(heap)) || (record.removed && heap->sets))
                return -EUCLEAN;

        heap->device = device;
        heap->origin = record.origin;
        heap->settings = record.settings;
        heap->last_use = record.last_use;
        text_copy(heap->settings.tenant, sizeof(heap->settings.tenant), record.tenant);
        if (record.removed)
                heap_unname(model, heap);
        return 0;
}

const struct saved_kind saved_kind_heap = {
        .type = 1,
        .description = "heap",
        .tree = offsetof(struct model, heaps),
        .write = write_heap,
        .restore = restore_heap,
};

struct saved_segment {
        uint64_t heap, size, alignment, flags;
        uint32_t uid;
        bool retired;
        struct guard guard; /* with PROTO_GUARD */
        bool has_fabric_handle;
        struct hal_handle fabric_handle;
        uint64_t parked_in; /* left out if 0 */
};

static void guard_fields(struct wire *restrict wire, struct guard *guard) {
        wire_u64(wire, &guard->seed);
        wire_u64(wire, &guard->offset);
        wire_u64(wire, &guard->size);
        wire_u64(wire, &guard->guard_size);
        wire_u64(wire, &guard->buffer);
        wire_chars(wire, guard->label, sizeof(guard->label));
        wire_bool(wire, &guard->reported);
        wire_bool(wire, &guard->has_more_writers);
        wire_u32(wire, &guard->n_writers);
        for (size_t i = 0; i < min_u64(guard->n_writers, GUARD_WRITERS_MAX); i++) {
                wire_u32(wire, &guard->writers[i].pid);
                wire_u32(wire, &guard->writers[i].uid);
                wire_chars(wire, guard->writers[i].name, sizeof(guard->writers[i].name));
        }
}

static void saved_segment_fields(struct wire *restrict wire, struct saved_segment *record) {
        wire_u64(wire, &record->heap);
        wire_u64(wire, &record->size);
        wire_u64(wire, &record->alignment);
        wire_u64(wire, &record->flags);
        wire_u32(wire, &record->uid);
        wire_bool(wire, &record->retired);
        if (record->flags & PROTO_GUARD)
                wire_record(wire, guard, &record->guard);
        wire_bool(wire, &record->has_fabric_handle);
        if (record->has_fabric_handle)
                hal_handle_fields(wire, &record->fabric_handle);
        if (wire->writing ? record->parked_in != 0 : wire_has_more(wire))
                wire_u64(wire, &record->parked_in);
}

static bool segment_is_saved(const struct tree_node *node) {
        return CONTAINER_OF(node, struct segment, node)->state == SEGMENT_READY;
}

static void write_segment(struct wire *wire, const struct tree_node *node) {
        const struct segment *segment = CONTAINER_OF(node, struct segment, node);
        struct saved_segment record = { .heap = segment->heap->node.key,
                                        .size = segment->size,
                                        .alignment = segment->alignment,
                                        .flags = segment_flags_encode(segment->flags),
                                        .uid = (uint32_t)segment->user->node.key,
                                        .retired = segment->span.retired,
                                        .has_fabric_handle = segment->fabric_handle != NULL };

        if (segment->guard)
                record.guard = *segment->guard;
        if (segment->fabric_handle)
                record.fabric_handle = *segment->fabric_handle;
        if (segment->parked_in)
                record.parked_in = segment->parked_in->node.key;
        wire_record(wire, saved_segment, &record);
}

static bool segment_makes_sense(const struct saved_segment *record) {
        const struct guard *guard = &record->guard;

        if (record->size == 0 || record->size > PROTO_SEGMENT_SIZE_MAX ||
            record->flags & ~segment_flags_encode(segment_flags_decode(record->flags)) ||
            !is_power_of_two(record->alignment) || record->alignment > PROTO_ALIGNMENT_MAX)
                return false;
        if (record->flags & PROTO_PACKED)
                return record->flags == PROTO_PACKED && record->size <= POOL_SPAN_MAX &&
                       record->size % POOL_QUANTUM == 0;
        if (!(record->flags & PROTO_GUARD))
                return !(record->flags & (PROTO_SAMPLED | PROTO_GUARD_FRONT));
        return range_within(guard->offset, guard->size, record->size) &&
               guard->n_writers <= GUARD_WRITERS_MAX;
}

static int restore_segment(struct model *model, const struct entry *entry) {
        struct segment *segment = CONTAINER_OF(entry->node, struct segment, node);
        struct saved_segment record = {};
        struct heap *heap, *host;
        struct user *user;

        if (entry->gone) {
                if (segment->n_buffers > 0)
                        return -EUCLEAN;
                segment_free(model, segment);
                return 0;
        }

        wire_record(entry->wire, saved_segment, &record);
        heap = TREE_FIND(&model->heaps, record.heap, struct heap);
        if (entry->wire->error || !segment_makes_sense(&record) || !heap ||
            !device_is_known(heap->device))
                return -EUCLEAN;
        host = TREE_FIND(&model->heaps, record.parked_in, struct heap);
        if (record.parked_in != 0 &&
            (!host || host->origin != HEAP_OWN || host->removed || record.flags != PROTO_DEDICATED))
                return -EUCLEAN;
        if (segment && ((segment_flags_encode(segment->flags) ^ record.flags) & ~PROTO_DRAFT ||
                        segment->size != record.size || segment->parked_in != host ||
                        (segment->guard && segment->guard->size != record.guard.size)))
                return -EUCLEAN;

        user = user_get(model, record.uid);
        if (user && !segment)
                segment = segment_new(model, entry->id, heap, user, record.size, record.alignment,
                                      segment_flags_decode(record.flags), &record.guard);
        if (!user || !segment)
                return -ENOMEM;
        segment_set_parked_in(segment, host);
        segment->state = SEGMENT_READY;
        segment->flags.draft = record.flags & PROTO_DRAFT;
        if (segment->guard)
                *segment->guard = record.guard;
        if (record.retired && segment->flags.packed)
                pool_retire_span(&segment->heap->pool, &segment->span);
        return record.has_fabric_handle ? segment_set_fabric_handle(segment, &record.fabric_handle)
                                        : 0;
}

const struct saved_kind saved_kind_segment = {
        .type = 4,
        .description = "segment",
        .tree = offsetof(struct model, segments),
        .is_saved = segment_is_saved,
        .write = write_segment,
        .restore = restore_segment,
};

static const struct tree_node *next_attachment(const struct tree_node *parent,
                                               const struct tree_node *node) {
        const struct list *head = &CONTAINER_OF(parent, struct segment, node)->attachments;
        const struct list *link = list_after(
                head, node ? &CONTAINER_OF(node, struct attachment, node)->segment_link : head);

        return link ? &CONTAINER_OF(link, struct attachment, segment_link)->node : NULL;
}

static bool attachment_is_saved(const struct tree_node *node) {
        return segment_is_pinned_by_mappings(CONTAINER_OF(node, struct attachment, node)->segment);
}

static void name_attachment(const struct tree_node *node, struct saved_name *name) {
        name->session = CONTAINER_OF(node, struct attachment, node)->session->node.key;
}

static void write_attachment(struct wire *wire, const struct tree_node *node) {
        const struct attachment *attachment = CONTAINER_OF(node, struct attachment, node);

        wire_put(wire, msg_number, attachment->n_grants);
}

static int restore_attachment(struct model *model, const struct entry *entry) {
        struct segment *segment = CONTAINER_OF(entry->node, struct segment, node);
        struct attachment *attachment;
        struct msg_number record = {};

        if (!entry->gone && wire_record(entry->wire, msg_number, &record) < 0)
                return -EUCLEAN;
        attachment = attachment_get(model, entry->session, segment);
        if (!attachment)
                return -ENOMEM;
        if (entry->gone)
                attachment_free(model, attachment);
        else
                attachment->n_grants = (uint32_t)record.value;
        return 0;
}

const struct saved_kind saved_kind_attachment = {
        .type = 5,
        .description = "mapping",
        .parent = OBJECT_SEGMENT,
        .next = next_attachment,
        .is_saved = attachment_is_saved,
        .name = name_attachment,
        .write = write_attachment,
        .restore = restore_attachment,
};
