/* SPDX-License-Identifier: MIT */

/* Ordering users' queues by the effort that they have had. */

#include "daemon/model/turn.h"

void turn_queue_init(struct turn_queue *queue, uint32_t uid) {
        *queue = (struct turn_queue){ .uid = uid };
        list_init(&queue->link);
        list_init(&queue->turns);
}

void turns_init(struct turns *turns) {
        *turns = (struct turns){ .current = &turns->own };
        list_init(&turns->queues);
        turn_queue_init(&turns->own, UINT32_MAX);
}

/* Behind those that have spent as much, so that equals are served as they came. */
static void enlist(struct turns *turns, struct turn_queue *queue) {
        struct list *before;

        list_remove(&queue->link);
        before = turns->queues.previous;
        while (before != &turns->queues &&
               CONTAINER_OF(before, struct turn_queue, link)->spent > queue->spent)
                before = before->previous;
        list_prepend(before, &queue->link);
}

void turn_request(struct turns *turns, struct turn_queue *queue, struct turn *turn) {
        if (turn_is_queued(turn))
                return;
        list_append(&queue->turns, &turn->link);
        if (!list_is_empty(&queue->link))
                return;

        /* Effort that kept nobody else waiting does not count against a user later. */
        if (list_is_empty(&turns->queues))
                turns->now = turns->most_spent;
        queue->spent = max_u64(queue->spent, turns->now);
        enlist(turns, queue);
}

bool turns_are_due(struct turns *turns) {
        LIST_FOREACH (struct turn_queue, queue, &turns->queues, link) {
                if (!list_is_empty(&queue->turns))
                        return !turns->are_held;
                list_remove(&queue->link);
        }
        return false;
}

size_t turns_take(struct turns *turns) {
        struct turn_queue *queue = CONTAINER_OF(turns->queues.next, struct turn_queue, link);
        struct turn *turn = CONTAINER_OF(queue->turns.next, struct turn, link);

        turn_cancel(turn);
        turns->now = queue->spent;
        turns->current = queue;
        turns->effort = EFFORT_STEP;
        turn->take(turns, turn);
        turns->current = &turns->own;

        queue->spent += turns->effort;
        turns->most_spent = max_u64(turns->most_spent, queue->spent);
        if (list_is_empty(&queue->turns))
                list_remove(&queue->link);
        else
                enlist(turns, queue);
        return turns->effort;
}
