/* SPDX-License-Identifier: MIT */

/* Rounds through a heap's waiters. */

#include "daemon/model/waitlist.h"
#include "daemon/model/set-aside.h"

#define MISSES_MAX 8 /* in one round, before new allocations go ahead of it */
#define YIELDS_MAX 2 /* to the round in progress, and to one for the room that came meanwhile */
#define SKIP_EFFORT 16

#define NEEDS_MAX ((struct needs){ UINT64_MAX, UINT64_MAX, UINT64_MAX })

static void lower_to(struct needs *least, const struct needs *needs) {
        least->segments = min_u64(least->segments, needs->segments);
        least->hole = min_u64(least->hole, needs->hole);
        least->total = min_u64(least->total, needs->total);
}

/* The largest needs that the heap could meet. Idle segments count as room, since a try reclaims
 * them. */
static struct needs offer_of(const struct heap *heap) {
        uint64_t in_heap = heap->reserved + heap->dying - heap->idle;
        uint64_t room = min_u64(sub_saturating(heap_max_size(heap), in_heap),
                                heap_device_room(heap, ROOM_WITHOUT_IDLE));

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

/* Room that another heap gives back to the device may help too. */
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
static struct waiter *next_to_try(struct turns *turns, struct heap *heap) {
        struct waitlist *list = &heap->waitlist;
        struct needs offer = offer_of(heap);

        if (!may_fit(&list->least, &offer))
                list_remove(&list->cursor);
        while (is_in_round(list) && !turn_is_spent(turns)) {
                struct waiter *next = CONTAINER_OF(list_after(&list->waiting, &list->cursor),
                                                   struct waiter, link);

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
static void take_turn(struct turns *turns, struct turn *turn) {
        struct heap *heap = CONTAINER_OF(turn, struct heap, waitlist.turn);
        struct waitlist *list = &heap->waitlist;
        struct waiter *next;

        start_round(heap);
        next = is_in_round(list) ? next_to_try(turns, heap) : NULL;
        if (!is_in_round(list) || list->n_misses >= MISSES_MAX)
                LIST_FOREACH (struct waiter, waiter, &list->yielding, link) {
                        list_remove(&waiter->link);
                        turn_request(turns, waiter->queue, &waiter->turn);
                }
        if (is_in_round(list) || list->is_woken)
                turn_request(turns, &turns->own, turn);
        if (next)
                next->try(model_of_turns(turns), next);
}

void waitlist_add(struct heap *heap, struct waiter *waiter, struct needs needs) {
        struct waitlist *list = &heap->waitlist;

        waiter->needs = needs;
        if (list_is_empty(&list->waiting))
                list->least = NEEDS_MAX;
        lower_to(&list->least, &waiter->needs);
        lower_to(&list->least_seen, &waiter->needs);
        if (list_is_empty(&waiter->link))
                list_append(&list->waiting, &waiter->link);
        else
                list->n_misses++;
        listen_to_device(heap);
}

bool waitlist_defer(struct heap *heap, struct waiter *waiter) {
        struct waitlist *list = &heap->waitlist;

        start_round(heap);
        if (!is_in_round(list) || list->n_misses >= MISSES_MAX || waiter->n_yields++ >= YIELDS_MAX)
                return false;
        list_append(&list->yielding, &waiter->link);
        return true;
}

void waitlist_wake(struct model *model, struct heap *heap) {
        struct waitlist *list = &heap->waitlist;

        list_remove(&list->device_link);
        if (list_is_empty(&list->waiting))
                return;
        list->is_woken = true;
        list->turn.take = take_turn;
        turn_request(&model->turns, &model->turns.own, &list->turn);
}

void waitlists_wake(struct model *model, struct device *device) {
        LIST_FOREACH (struct heap, heap, &device->waiting_heaps, waitlist.device_link)
                waitlist_wake(model, heap);
}

void waitlist_retry_all(struct model *model, struct heap *heap) {
        struct waitlist *list = &heap->waitlist;

        list_remove(&list->cursor);
        list->least = (struct needs){};
        LIST_FOREACH (struct waiter, waiter, &list->waiting, link)
                waiter->needs = list->least;
        waitlist_wake(model, heap);
}
