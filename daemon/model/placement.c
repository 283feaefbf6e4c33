/* SPDX-License-Identifier: MIT */

/* Where an allocation's buffers go, and whether the quotas allow it. */

#include <inttypes.h>

#include "base/text.h"
#include "daemon/model/allocation.h"
#include "daemon/model/layout.h"
#include "daemon/model/set-aside.h"

#define PACKED_BUFFER_MAX (8 * MIB) /* larger ones get a segment each */
#define PACKED_SEGMENT_MIN (2 * MIB)
/* No packed segment is made larger than this share of its heap, so that one small buffer cannot
 * keep a small heap from holding anything but packed ones. */
#define PACKED_SEGMENT_SHARE 8
/* Beyond the least size, nor than these shares of the packed ones so far and of the heap: a hole in
 * one is lost to large buffers for as long as any small one stays. */
#define PACKED_GROWTH_SHARE 4
#define PACKED_LARGE_SHARE 256
/* Padding takes round sizes just past a granule, so a segment for one would stay half empty. */
#define PACKED_PADDED_BUFFERS 8

/* Sampled guards stay a small part of a heap's memory, and of its clients' mappings. */
#define SAMPLED_MAX 1024
#define SAMPLED_SHARE 16

/* The segment that an item would have to itself. */
struct plan {
        struct segment_flags flags; /* packed if it shares one instead */
        struct layout layout;
};

void placement_sample(struct model *model, struct allocation *allocation) {
        struct heap *heap = allocation->heap;
        uint64_t n = heap->settings.guard_sample == GUARD_SAMPLE_DEFAULT
                             ? model->config->guard_sample
                             : heap->settings.guard_sample;

        if (n == 0 || allocation->flags.guard || allocation->flags.no_sample)
                return;

        /* One at random in each run of n, so that no pattern of sizes hides from it. */
        for (size_t i = 0; i < allocation->n_items; i++) {
                if (heap->sample_position == 0 || heap->sample_position >= n) {
                        model_random(model, &heap->sample_choice, sizeof(heap->sample_choice));
                        heap->sample_position = 0;
                }
                allocation->items[i].sampled = heap->sample_position++ == heap->sample_choice % n;
        }
}

static struct plan plan_guarded(const struct allocation *allocation, uint64_t size) {
        const struct device *device = allocation->heap->device;

        return (struct plan){
                .flags = { .guard = true,
                           .guard_front = allocation->flags.guard_front,
                           .dedicated = allocation->flags.dedicated },
                .layout = layout_guarded(&(struct layout_request){
                        .size = padded_size(device, size),
                        .alignment = allocation->alignment,
                        .guard_size = allocation->guard_size ?: page_size(),
                        .granularity = device->info.granularity,
                        .front = allocation->flags.guard_front,
                        .guards_fault = device_has(device, HAL_GUARDS_FAULT) }),
        };
}

static struct plan plan_item(const struct allocation *allocation, uint64_t size) {
        const struct device *device = allocation->heap->device;

        if (allocation->flags.guard)
                return plan_guarded(allocation, size);
        if (!allocation->flags.dedicated && size <= PACKED_BUFFER_MAX)
                return (struct plan){ .flags.packed = true };
        return (struct plan){ .flags = { .dedicated = allocation->flags.dedicated,
                                         .draft = allocation->flags.draft,
                                         .table = allocation->flags.table,
                                         .sealable = allocation->flags.sealable },
                              .layout.segment_size = dedicated_size(device, size) };
}

static void add_sampled_guard(const struct model *model, const struct allocation *allocation,
                              uint64_t size, struct plan *plan) {
        const struct heap *heap = allocation->heap;
        struct plan guarded = plan_guarded(allocation, size);

        if (heap->n_sampled >= SAMPLED_MAX ||
            allocation->user->used[LIMIT_SEGMENTS] >= model->config->limits[LIMIT_SEGMENTS] / 2 ||
            add_saturating(heap->sampled_overhead, guarded.layout.segment_size - size) >
                    heap_max_size(heap) / SAMPLED_SHARE)
                return;
        *plan = guarded;
        plan->flags.sampled = true;
}

/* The least that the allocation could take out of an empty heap. */
static uint64_t least_size(const struct allocation *allocation) {
        const struct device *device = allocation->heap->device;
        uint64_t own = 0, packed = 0;

        for (size_t i = 0; i < allocation->n_items; i++) {
                uint64_t size = allocation->items[i].size;
                struct plan plan = plan_item(allocation, size);

                if (plan.flags.packed)
                        packed += packed_size(device, size);
                else
                        own = add_saturating(own, plan.layout.segment_size);
        }
        return add_saturating(own, align_up(packed, device->info.granularity));
}

/* Why placing stopped. */
struct shortage {
        bool of_heap;     /* otherwise of the device */
        uint64_t needed;  /* for the segment that did not fit */
        bool reclaimable; /* idle and dying segments would make up for it */
};

/* Whether a new segment of @size is allowed. -ENOSPC, and only that, fills in @shortage. */
static int check_room(struct model *model, const struct allocation *allocation, uint64_t size,
                      struct shortage *shortage, struct error *error) {
        const struct heap *heap = allocation->heap;
        bool heap_can, device_can;

        if (allocation->flags.table)
                return user_check(model, allocation->user, LIMIT_SET_TABLES, size, error)
                               ?: user_check(model, allocation->user, LIMIT_SEGMENTS, 1, error);

        if (size <= heap_room(heap) && size <= heap_device_room(heap, ROOM_NOW))
                return user_check(model, allocation->user, LIMIT_SEGMENTS, 1, error);

        heap_can = size <= sub_saturating(heap_max_size(heap), heap->reserved - heap->idle);
        device_can = size <= heap_device_room(heap, ROOM_SOON);
        *shortage =
                (struct shortage){ .of_heap = !heap_can || (device_can && size > heap_room(heap)),
                                   .needed = size,
                                   .reclaimable = heap_can && device_can };
        return -ENOSPC;
}

/* Packed segments grow with the heap's use of them, so that there are few whatever that is. */
static uint64_t choose_packed_size(const struct allocation *allocation, size_t index) {
        const struct heap *heap = allocation->heap;
        const struct device *device = heap->device;
        uint64_t least = packed_size(device, allocation->items[index].size);
        uint64_t stride = align_up(least, allocation->alignment), wanted = 0, rest = 0;

        for (size_t i = index; i < allocation->n_items; i++)
                if (allocation->items[i].size <= PACKED_BUFFER_MAX)
                        rest = align_up(rest, allocation->alignment) +
                               packed_size(device, allocation->items[i].size);
        if (!allocation->minimal) {
                wanted = min_u64(heap->packed / PACKED_GROWTH_SHARE,
                                 heap_max_size(heap) / PACKED_LARGE_SHARE);
                if (device_has(device, HAL_PADS_TAILS))
                        wanted = max_u64(wanted, PACKED_PADDED_BUFFERS * stride);
                wanted = min_u64(max_u64(wanted, PACKED_SEGMENT_MIN),
                                 heap_max_size(heap) / PACKED_SEGMENT_SHARE);
        }

        /* Whole multiples leave no useless tail if more of the same size follow. */
        wanted = max_u64(wanted / stride * stride, rest);
        wanted = min_u64(wanted, PACKED_SEGMENT_MAX / stride * stride);
        wanted = min_u64(wanted, min_u64(heap_room(heap), heap_device_room(heap, ROOM_NOW)));
        return align_up(max_u64(wanted, least), device->info.granularity);
}

static struct segment *segment_of(struct extent *extent) {
        return extent->before ? CONTAINER_OF(extent, struct buffer, extent)->segment
                              : CONTAINER_OF(extent, struct segment, span.start);
}

/* Gives @item a packed buffer: at the start of @fresh, or if that is NULL wherever it fits. */
static int take_extent(struct allocation *allocation, struct allocation_item *item,
                       struct span *fresh, struct error *error) {
        struct heap *heap = allocation->heap;
        uint32_t size = (uint32_t)packed_size(heap->device, item->size), offset = 0;
        uint32_t alignment = (uint32_t)max_u64(allocation->alignment, heap->device->info.alignment);
        struct extent *before =
                fresh ? &fresh->start : pool_find(&heap->pool, size, alignment, &offset);

        if (!before)
                return -ENOSPC;
        item->buffer = buffer_new(segment_of(before), offset, item->size, allocation->label);
        if (!item->buffer)
                return fail_oom(error);
        pool_place(&heap->pool, before, &item->buffer->extent, offset, size);
        return 0;
}

static int place_item(struct model *model, struct allocation *allocation, size_t index,
                      struct shortage *shortage, struct error *error) {
        struct allocation_item *item = &allocation->items[index];
        struct plan plan = plan_item(allocation, item->size);
        struct segment *segment;
        struct guard guard;
        int r;

        if (item->sampled && !allocation->minimal)
                add_sampled_guard(model, allocation, item->size, &plan);
        if (plan.flags.packed) {
                r = take_extent(allocation, item, NULL, error);
                if (r != -ENOSPC)
                        return r;
                plan.layout.segment_size = choose_packed_size(allocation, index);
        }

        r = check_room(model, allocation, plan.layout.segment_size, shortage, error);
        /* Rather than be refused, a large buffer takes a hole that fits it. */
        if (r == -ENOSPC && !plan.flags.packed && !plan.flags.dedicated && !plan.flags.guard &&
            !shortage->reclaimable && item->size <= PACKED_SEGMENT_MAX)
                return take_extent(allocation, item, NULL, error);
        if (r < 0)
                return r;

        if (plan.flags.guard) {
                guard = (struct guard){ .offset = plan.layout.offset,
                                        .size = item->size,
                                        .guard_size = plan.layout.guard_size };
                while (guard.seed == 0)
                        model_random(model, &guard.seed, sizeof(guard.seed));
                text_copy(guard.label, sizeof(guard.label), allocation->label);
        }
        segment = segment_new(model, model_new_id(model), allocation->heap, allocation->user,
                              plan.layout.segment_size,
                              plan.flags.packed ? PROTO_ALIGNMENT_MAX : allocation->alignment,
                              plan.flags, &guard);
        if (!segment)
                return fail_oom(error);

        if (plan.flags.packed) {
                r = take_extent(allocation, item, &segment->span, error);
        } else {
                item->buffer = buffer_new(segment, (uint32_t)plan.layout.offset, item->size,
                                          allocation->label);
                r = item->buffer ? 0 : fail_oom(error);
        }
        segment_release_if_unused(model, segment);
        return r;
}

void placement_undo(struct model *model, struct allocation *allocation) {
        for (size_t i = allocation->n_items; i-- > 0;) {
                struct buffer *buffer = TAKE(allocation->items[i].buffer);

                if (buffer) {
                        struct segment *segment = buffer->segment;

                        buffer_free(model, buffer);
                        segment_release_if_unused(model, segment);
                }
        }
        allocation->n_ready = 0;
        allocation->n_cleared = 0;
}

static int place_all(struct model *model, struct allocation *allocation, struct shortage *shortage,
                     struct error *error) {
        for (size_t i = 0; i < allocation->n_items; i++) {
                int r = place_item(model, allocation, i, shortage, error);

                if (r < 0) {
                        placement_undo(model, allocation);
                        return r;
                }
        }
        return 0;
}

int placement_try(struct model *model, struct allocation *allocation, bool *ret_hopeless,
                  struct error *error) {
        struct heap *heap = allocation->heap;
        uint64_t least = least_size(allocation);
        struct shortage shortage = {};
        int r;

        *ret_hopeless = true;
        r = allocation->flags.table ? proto_check_table_size(least, error) : 0;
        if (r < 0)
                return r;
        if (!allocation->flags.table &&
            (least > heap_max_size(heap) || least > heap_device_limit(heap)))
                return refuse_for_room(model, allocation, least > heap_max_size(heap), least, true,
                                       error);

        r = place_all(model, allocation, &shortage, error);
        if (r < 0 && !allocation->minimal &&
            (allocation->n_items > 1 || allocation->items[0].sampled)) {
                allocation->minimal = true;
                r = place_all(model, allocation, &shortage, error);
        }
        if (r != -ENOSPC)
                return r;

        /* A batch packs badly into idle segments of the wrong size, so those go first as well. */
        if (shortage.reclaimable || (allocation->n_items > 1 && heap->idle > 0)) {
                segments_reclaim(model, heap->device, shortage.of_heap ? heap : NULL);
                *ret_hopeless = false;
                return -EAGAIN;
        }

        *ret_hopeless = shortage.of_heap ? heap->reserved + heap->dying == 0
                                         : heap->device->reserved + heap->device->dying == 0;
        return refuse_for_room(model, allocation, shortage.of_heap, max_u64(least, shortage.needed),
                               *ret_hopeless, error);
}

struct needs placement_needs(const struct allocation *allocation) {
        const struct device *device = allocation->heap->device;
        uint64_t own = 0, largest = 0, total = 0;

        for (size_t i = 0; i < allocation->n_items; i++) {
                uint64_t size = packed_size(device, allocation->items[i].size);

                if (allocation->flags.dedicated || allocation->flags.guard ||
                    size > PACKED_SEGMENT_MAX)
                        own = add_saturating(own, align_up(max_u64(allocation->items[i].size, 1),
                                                           device->info.granularity));
                else
                        largest = max_u64(largest, size);
                total = add_saturating(total, size);
        }
        return own > 0 ? (struct needs){ own, UINT64_MAX, total }
                       : (struct needs){ largest, largest, total };
}
