/* SPDX-License-Identifier: MIT */
#include "daemon/model/allocation.h"

#define MISSES_MAX 8 /* in one round, before new allocations go ahead of it */
#define YIELDS_MAX 2 /* to the round in progress, and to one for the room that came meanwhile */
#define SKIP_EFFORT 16

#define NEEDS_MAX ((struct needs){ UINT64_MAX, UINT64_MAX, UINT64_MAX })

static struct needs needs_of(const struct allocation *allocation) {
        const struct device *device = allocation->heap->device;
        uint64_t own = 0, largest = 0, total = 0;

        for (size_t i = 0; i < allocation->n_items; i++) {
                uint64_t size = packed_size(device, allocation->items[i].size);

                if (allocation->flags & (PROTO_DEDICATED | PROTO_GUARD) ||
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

static void lower_to(struct needs *least, const struct needs *needs) {
        least->segments = min_u64(least->segments, needs->segments);
        least->hole = min_u64(least->hole, needs->hole);
        least->total = min_u64(least->total, needs->total);
}

static uint64_t left_of(uint64_t limit, uint64_t taken) {
        return limit - min_u64(limit, taken);
}

/* The most that the heap could meet. Idle segments count as room, since a try reclaims them. */
static struct needs offer_of(const struct heap *heap) {
        const struct device *device = heap->device;
        uint64_t in_heap = heap->reserved + heap->dying - segments_idle_size(device, heap);
        uint64_t on_device = device->reserved + device->dying - segments_idle_size(device, NULL);
        uint64_t room = min_u64(left_of(heap_max_size(heap), in_heap),
                                left_of(device->capacity, on_device));

        return (struct needs){
                .segments = room,
                .hole = pool_hole_bound(&heap->pool),
                .total = add_saturating(room, min_u64(heap->packed, heap->reserved - heap->used)),
        };
}

static bool may_fit(const struct needs *needs, const struct needs *offer) {
        return (needs->segments <= offer->segments || needs->hole <= offer->hole) &&
               needs->total <= offer->total;
}

static bool is_in_round(const struct waitlist *list) {
        return !list_is_empty(&list->cursor);
}

static void listen_to_device(struct heap *heap) {
        if (list_is_empty(&heap->waitlist.device_link))
                list_append(&heap->device->waiting_heaps, &heap->waitlist.device_link);
}

/* One round ends before the next begins, or a stream of wake-ups would starve its tail. */
static void start_round(struct heap *heap) {
        struct waitlist *list = &heap->waitlist;
        struct needs offer;

        if (!list->is_woken || is_in_round(list))
                return;
        list->is_woken = false;
        if (list_is_empty(&list->waiting))
                return;
        listen_to_device(heap);
        offer = offer_of(heap);
        if (!may_fit(&list->least, &offer))
                return;
        list->n_misses = 0;
        list->least_seen = NEEDS_MAX;
        list_prepend(&list->waiting, &list->cursor);
}

/* NULL once the round or the turn is over. */
static struct allocation *next_to_try(struct turns *turns, struct heap *heap) {
        struct waitlist *list = &heap->waitlist;
        struct needs offer = offer_of(heap);

        if (!may_fit(&list->least, &offer))
                list_remove(&list->cursor);
        while (is_in_round(list) && !turn_is_spent(turns)) {
                struct allocation *next = CONTAINER_OF(list_after(&list->waiting, &list->cursor),
                                                       struct allocation, link);

                if (!next) {
                        list->least = list->least_seen;
                        list_remove(&list->cursor);
                        break;
                }
                list_prepend(&next->link, &list->cursor);
                if (may_fit(&next->needs, &offer))
                        return next;
                lower_to(&list->least_seen, &next->needs);
                turns_add_effort(turns, SKIP_EFFORT);
        }
        return NULL;
}

/* Waiters are served in their order, whoever's they are. So a round takes the front end's own
 * turns: in one user's queue, it would keep the others waiting. */
static void request_turn(struct turns *turns, struct waitlist *list) {
        turn_request(turns, &turns->own, &list->turn);
}

static void take_turn(struct turns *turns, struct turn *turn) {
        struct heap *heap = CONTAINER_OF(turn, struct heap, waitlist.turn);
        struct waitlist *list = &heap->waitlist;
        struct allocation *next;

        start_round(heap);
        next = is_in_round(list) ? next_to_try(turns, heap) : NULL;
        if (!is_in_round(list) || list->n_misses >= MISSES_MAX)
                LIST_FOREACH (struct allocation, allocation, &list->yielding, link) {
                        list_remove(&allocation->link);
                        turn_request(turns, &allocation->user->turns, &allocation->turn);
                }
        if (is_in_round(list) || list->is_woken)
                request_turn(turns, list);
        if (next)
                allocation_try(model_of_turns(turns), next);
}

void waitlist_init(struct waitlist *list) {
        *list = (struct waitlist){};
        list_init(&list->waiting);
        list_init(&list->cursor);
        list_init(&list->yielding);
        list_init(&list->device_link);
        turn_init(&list->turn, take_turn);
}

void waitlist_deinit(struct waitlist *list) {
        list_remove(&list->device_link);
        turn_cancel(&list->turn);
}

void waitlist_add(struct allocation *allocation, bool for_any_change) {
        struct waitlist *list = &allocation->heap->waitlist;

        allocation->needs = for_any_change ? (struct needs){} : needs_of(allocation);
        if (list_is_empty(&list->waiting))
                list->least = NEEDS_MAX;
        lower_to(&list->least, &allocation->needs);
        lower_to(&list->least_seen, &allocation->needs);
        if (list_is_empty(&allocation->link))
                list_append(&list->waiting, &allocation->link);
        else
                list->n_misses++;
        listen_to_device(allocation->heap);
}

bool waitlist_defer(struct allocation *allocation) {
        struct waitlist *list = &allocation->heap->waitlist;

        start_round(allocation->heap);
        if (!is_in_round(list) || list->n_misses >= MISSES_MAX ||
            allocation->n_yields++ >= YIELDS_MAX)
                return false;
        list_append(&list->yielding, &allocation->link);
        return true;
}

void allocations_wake_heap(struct model *model, struct heap *heap) {
        struct waitlist *list = &heap->waitlist;

        list_remove(&list->device_link);
        if (list_is_empty(&list->waiting))
                return;
        list->is_woken = true;
        request_turn(&model->turns, list);
}

void allocations_wake_device(struct model *model, struct device *device) {
        LIST_FOREACH (struct heap, heap, &device->waiting_heaps, waitlist.device_link)
                allocations_wake_heap(model, heap);
}

void allocations_reconsider(struct model *model, struct heap *heap) {
        struct waitlist *list = &heap->waitlist;

        list_remove(&list->cursor);
        list->least = (struct needs){};
        LIST_FOREACH (struct allocation, allocation, &list->waiting, link)
                allocation->needs = list->least;
        allocations_wake_heap(model, heap);
}
