/* SPDX-License-Identifier: MIT */

/* Telling why an allocation found no room, and what would make some. */

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/model/allocation.h"
#include "daemon/model/children.h"
#include "daemon/model/set-aside.h"

static const char *limit_key(const struct heap *heap) {
        return heap->tenant                     ? "the tenant's Quota="
               : heap->origin == HEAP_OWN       ? "UserQuota="
               : heap->origin == HEAP_REQUESTED ? "--max-size="
                                                : "MaxSize=";
}

static void add_remedy(const struct heap *heap, bool hopeless, struct error *error) {
        if (!hopeless)
                error_append(error, "release buffers, set `wait_usec` or ");
        error_append(error, "%s %s",
                     heap->origin == HEAP_REQUESTED ? "make it anew with a larger" : "raise",
                     limit_key(heap));
}

/* Explains a refusal although the buffers' sizes add up to no more than the heap's. */
static void add_rounding(const struct allocation *allocation, uint64_t needed, bool hopeless,
                         struct error *error) {
        const struct heap *heap = allocation->heap;
        uint64_t sum = hopeless ? 0 : heap->used;

        for (size_t i = 0; i < allocation->n_items; i++)
                sum = add_saturating(sum, allocation->items[i].size);
        if (sum > heap_max_size(heap) || needed > PROTO_SEGMENT_SIZE_MAX)
                return;
        error_append(
                error,
                ". The sizes alone would fit, but segments are rounded up to multiples of %s and "
                "keep the room between their buffers: %s%" PRIu64 "K would do",
                SIZE_TEXT(heap->device->info.granularity), limit_key(heap),
                ((hopeless ? 0 : heap->reserved) + needed) / KIB);
}

static void add_unclaimed(const struct heap *heap, struct error *error) {
        if (heap && heap->n_unclaimed > 0)
                error_append(
                        error,
                        ". One-time tokens that nobody has imported (%" PRIu64
                        ") hold %s: shmctl drop --heap=%s --unclaimed revokes them, and a channel "
                        "streams without any",
                        heap->n_unclaimed, SIZE_TEXT(min_u64(heap->unclaimed, heap->used)),
                        heap->name);
}

static const struct heap *most_unclaimed(const struct model *model, const struct device *device,
                                         const struct session *viewer) {
        const struct heap *most = NULL;

        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (heap->device == device && heap->unclaimed > (most ? most->unclaimed : 0) &&
                    heap_permissions(model, heap, viewer) & MAY_READ)
                        most = heap;
        return most;
}

static void add_child(const struct session *child, struct error *error) {
        if (child && session_is_overflow(child))
                error_append(error,
                             ". Forked children hold memory there until the last of them has gone, "
                             "because they passed a limit");
        else if (child)
                error_append(error,
                             ". The forked child with pid %" PRIu32
                             " holds memory there that it inherited, until it releases it, calls "
                             "exec or exits",
                             child->identity.pid);
}

int refuse_for_room(const struct model *model, const struct allocation *allocation,
                    bool heap_is_full, uint64_t needed, bool hopeless, struct error *error) {
        const struct session *viewer = allocation->receipt->session;
        const struct heap *heap = allocation->heap;
        const struct device *device = heap->device;
        const char *more = needed == UINT64_MAX ? "more than " : "";

        if (heap_is_full)
                fail(error, -EDQUOT,
                     "heap %s %s room for %s%s: its max_size is %s, and it has %s in segments and "
                     "%s in buffers; ",
                     heap->name, hopeless ? "can never have" : "has no", more, SIZE_TEXT(needed),
                     SIZE_TEXT(heap_max_size(heap)), SIZE_TEXT(heap->reserved),
                     SIZE_TEXT(heap->used));
        else
                fail(error, -ENOMEM,
                     "%s %s room for %s%s: its capacity is %s, and its heaps have %s in segments; "
                     "%s",
                     device->name, hopeless ? "can never have" : "has no", more, SIZE_TEXT(needed),
                     SIZE_TEXT(device->capacity), SIZE_TEXT(device->reserved),
                     hopeless ? "raise Capacity= if the device has that much"
                              : "shmctl usage shows what keeps it");
        if (heap_is_full) {
                add_remedy(heap, hopeless, error);
                add_rounding(allocation, needed, hopeless, error);
        } else {
                heap_describe_set_aside(model, heap, viewer, error);
        }

        /* Searching takes time, so it is left out while the allocation will go on waiting. */
        if (!hopeless && now_usec() >= allocation->deadline) {
                add_unclaimed(heap_is_full ? heap : most_unclaimed(model, device, viewer), error);
                add_child(children_find_holder(model, device, heap_is_full ? heap : NULL, viewer),
                          error);
        }
        return error->code;
}
