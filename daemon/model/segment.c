/* SPDX-License-Identifier: MIT */

/* The life of a segment: planned, being created, ready, perhaps idle, and dying. */

#include "daemon/model/segment.h"
#include "base/clock.h"
#include "daemon/model/waitlist.h"

/* Long enough that a steady allocate-and-release stays warm. */
#define IDLE_USEC (2 * USEC_PER_SEC)
#define RETRY_USEC (100 * USEC_PER_MSEC)

static void on_timer(struct model *model, struct timer *timer);

/* The keeper writes a canary, and so pays for the host pages that it lies in. */
static uint64_t cost_of_canary(const struct segment *segment) {
        const struct guard *guard = segment->guard;
        uint64_t start, end;

        if (!guard || segment->heap->device->hal_name.kind != HAL_KIND_HOST)
                return 0;
        start = align_up(guard->offset, page_size());
        end = align_down(guard->offset + guard->size, page_size());
        return segment->size - (end - min_u64(start, end));
}

/* Adds it to the sums of its heap and its device, or with a @sign of -1 takes it off. */
static void account(struct segment *segment, int sign) {
        struct heap *heap = segment_home(segment);
        uint64_t size = (uint64_t)sign * segment->size, one = (uint64_t)sign;

        /* A table is bookkeeping: it has a limit of its own, and takes no device's room. */
        if (segment->flags.table || segment->is_lost)
                return;
        if (segment->state == SEGMENT_DYING || segment->is_unwanted) {
                heap->dying += size;
                heap->device->dying += size;
                return;
        }

        heap->reserved += size;
        heap->device->reserved += size;
        heap->n_segments += one;
        if (segment->flags.packed)
                heap->packed += size;
        if (segment->flags.sampled) {
                heap->n_sampled += one;
                heap->sampled_overhead += one * (segment->size - segment->guard->size);
        }
}

struct segment *segment_new(struct model *model, uint64_t id, struct heap *heap, struct user *user,
                            uint64_t size, uint64_t alignment, struct segment_flags flags,
                            const struct guard *guard) {
        CLEANUP_FREE struct segment *segment = malloc(sizeof(*segment));

        if (!segment)
                return NULL;
        *segment = (struct segment){ .node.key = id,
                                     .heap = heap,
                                     .user = user,
                                     .size = size,
                                     .alignment = alignment,
                                     .flags = flags,
                                     .timer.expire = on_timer };
        if (flags.packed) {
                pool_add_span(&heap->pool, &segment->span, (uint32_t)size);
        } else if (flags.guard) {
                segment->guard = malloc(sizeof(*guard));
                if (!segment->guard)
                        return NULL;
                *segment->guard = *guard;
        }

        list_init(&segment->attachments);
        list_init(&segment->idle_link);
        list_add(&heap->segments, &segment->heap_link);
        model_add(model, OBJECT_SEGMENT, &model->segments, &segment->node);
        account(segment, 1);
        charge_take(&segment->charges.count, user, LIMIT_SEGMENTS, 1);
        charge_take(&segment->charges.table, user, LIMIT_SET_TABLES, flags.table ? size : 0);
        charge_take(&segment->charges.canary, user, RESOURCE_OTHER_BYTES, cost_of_canary(segment));
        return TAKE(segment);
}

/* Takes it out of use. Its memory is still there. */
static void withdraw(struct model *model, struct segment *segment) {
        LIST_FOREACH (struct attachment, attachment, &segment->attachments, segment_link)
                attachment_free(model, attachment);
        pool_remove_span(&segment->heap->pool, &segment->span);
        segment_set_idle(segment, false);
        timer_disarm(model, &segment->timer);
        charge_drop(&segment->charges.count);
        charge_drop(&segment->charges.table);
}

void segment_free(struct model *model, struct segment *segment) {
        withdraw(model, segment);
        model_remove(model, OBJECT_SEGMENT, &model->segments, &segment->node);
        account(segment, -1);
        charge_drop(&segment->charges.canary);
        list_remove(&segment->heap_link);
        free(segment->guard);
        free(segment->fabric_handle);
        free(segment);
}

void segment_set_parked_in(struct segment *segment, struct heap *host) {
        account(segment, -1);
        segment->parked_in = host;
        account(segment, 1);
}

int segment_set_fabric_handle(struct segment *segment, const struct hal_handle *handle) {
        if (!segment->fabric_handle && !(segment->fabric_handle = malloc(sizeof(*handle))))
                return -ENOMEM;
        *segment->fabric_handle = *handle;
        return 0;
}

void segment_destroy_later(struct model *model, struct segment *segment) {
        timer_arm(model, &segment->timer, now_usec() + RETRY_USEC);
}

/* Its memory stays on the accounts, as dying, until the keeper has really given it back. */
static void destroy(struct model *model, struct segment *segment) {
        withdraw(model, segment);
        model_mark_gone(model, OBJECT_SEGMENT, &segment->node);
        account(segment, -1);
        segment->state = SEGMENT_DYING;
        account(segment, 1);
        if (model->hooks->destroy(model, segment) < 0)
                segment_destroy_later(model, segment);
}

void segment_destroyed(struct model *model, struct segment *segment) {
        struct heap *heap = segment->heap;
        struct device *device = segment_home(segment)->device;

        segment_free(model, segment);
        waitlists_wake(model, device);
        if (heap->removed && list_is_empty(&heap->segments))
                heap_free(model, heap);
}

static void on_timer(struct model *model, struct timer *timer) {
        struct segment *segment = CONTAINER_OF(timer, struct segment, timer);
        bool idle = !list_is_empty(&segment->idle_link);

        if (segment->state == SEGMENT_DYING ||
            (idle && now_usec() >= segment->idle_since + IDLE_USEC))
                destroy(model, segment);
        else if (idle)
                timer_arm(model, timer, segment->idle_since + IDLE_USEC);
}

bool segment_release_if_unused(struct model *model, struct segment *segment) {
        if (segment->n_buffers == 0 && segment->state == SEGMENT_PLANNED) {
                segment_free(model, segment);
                return false;
        }
        if (segment->n_buffers > 0 || segment->state != SEGMENT_READY ||
            (segment_is_pinned_by_mappings(segment) && !list_is_empty(&segment->attachments)))
                return false;
        if (!segment->flags.packed || segment->span.retired) {
                destroy(model, segment);
                return false;
        }

        /* Arming a timer for each release would be slow, so a running one arms itself again. */
        segment_set_idle(segment, true);
        segment->idle_since = now_usec();
        if (segment->timer.node.key == 0)
                timer_arm(model, &segment->timer, segment->idle_since + IDLE_USEC);
        return true;
}

void segment_give_up(struct model *model, struct segment *segment) {
        account(segment, -1);
        segment->is_unwanted = segment->state == SEGMENT_CREATING;
        account(segment, 1);
        segment_release_if_unused(model, segment);
}

void segment_retire(struct model *model, struct segment *segment) {
        if (!extent_is_placed(&segment->span.start) || segment->span.retired)
                return;
        pool_retire_span(&segment->heap->pool, &segment->span);
        model_mark(model, OBJECT_SEGMENT, &segment->node);
        segment_release_if_unused(model, segment);
}

void segment_lose(struct model *model, struct segment *segment) {
        account(segment, -1);
        segment->is_lost = true;
        segment_retire(model, segment);
}

void segment_set_idle(struct segment *segment, bool idle) {
        struct heap *heap = segment->heap;
        uint64_t change = idle ? segment->size : -segment->size;

        if (idle != list_is_empty(&segment->idle_link))
                return;
        if (idle)
                list_append(&heap->device->idle_segments, &segment->idle_link);
        else
                list_remove(&segment->idle_link);
        heap->idle += change;
        heap->device->idle += change;
}

void segments_reclaim(struct model *model, struct device *device, const struct heap *heap) {
        LIST_FOREACH (struct segment, segment, &device->idle_segments, idle_link)
                if (!heap || segment->heap == heap)
                        destroy(model, segment);
}

struct attachment *attachment_get(struct model *model, struct session *session,
                                  struct segment *segment) {
        struct attachment *attachment =
                TREE_FIND(&session->attachments, segment->node.key, struct attachment);

        if (attachment)
                return attachment;
        attachment = malloc(sizeof(*attachment));
        if (!attachment)
                return NULL;
        *attachment = (struct attachment){ .node.key = segment->node.key,
                                           .session = session,
                                           .segment = segment };
        list_add(&segment->attachments, &attachment->segment_link);
        model_add(model, OBJECT_ATTACHMENT, &session->attachments, &attachment->node);
        charge_take(&attachment->charge, session->user, RESOURCE_SERVICE_BYTES, COST_ATTACHMENT);
        return attachment;
}

void attachment_free(struct model *model, struct attachment *attachment) {
        model_remove(model, OBJECT_ATTACHMENT, &attachment->session->attachments,
                     &attachment->node);
        charge_drop(&attachment->charge);
        list_remove(&attachment->segment_link);
        free(attachment);
}

int attachment_grant(struct model *model, struct session *session, struct segment *segment,
                     bool writable) {
        struct attachment *attachment = attachment_get(model, session, segment);

        if (!attachment)
                return -ENOMEM;
        attachment->n_grants += attachment->n_grants < UINT32_MAX;
        attachment->has_access[writable] = true;
        model_mark(model, OBJECT_ATTACHMENT, &attachment->node);
        return 0;
}

void attachment_drop(struct model *model, struct session *session, uint64_t id, uint32_t n_grants) {
        struct attachment *attachment = TREE_FIND(&session->attachments, id, struct attachment);
        struct segment *segment;

        if (!attachment || n_grants == 0)
                return;
        if (n_grants < attachment->n_grants) {
                attachment->n_grants -= n_grants;
                attachment->has_access[false] = attachment->has_access[true] = false;
                model_mark(model, OBJECT_ATTACHMENT, &attachment->node);
                return;
        }

        segment = attachment->segment;
        attachment_free(model, attachment);
        if (segment->member.version)
                device_note_idle_set(model, segment->heap->device);
        if (segment_is_pinned_by_mappings(segment) && segment_release_if_unused(model, segment))
                waitlists_wake(model, segment->heap->device);
}
