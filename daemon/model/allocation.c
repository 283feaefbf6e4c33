/* SPDX-License-Identifier: MIT */

/* The steps of an allocation, from its request to its buffers. */

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/model/allocation.h"
#include "daemon/model/card-proof.h"
#include "daemon/model/guard.h"
#include "daemon/model/parking.h"

/* Nothing tells when memory that others took from the driver comes back. */
#define DRIVER_FULL_RETRY_USEC (100 * USEC_PER_MSEC)

int allocation_check_request(const struct msg_alloc *request, struct error *error) {
        int r = proto_check_flags(request->flags, PROTO_ALLOC_FLAGS | PROTO_NO_SAMPLE,
                                  "an allocation", error);

        if (r < 0)
                return r;
        if (request->alignment != 0 &&
            (!is_power_of_two(request->alignment) || request->alignment > PROTO_ALIGNMENT_MAX))
                return fail(error, -EINVAL,
                            "the alignment must be a power of two up to %s, not %" PRIu64,
                            SIZE_TEXT(PROTO_ALIGNMENT_MAX), request->alignment);
        if (request->guard_size > PROTO_GUARD_SIZE_MAX)
                return fail(error, -EINVAL, "guard_size can be up to %s, not %" PRIu64,
                            SIZE_TEXT(PROTO_GUARD_SIZE_MAX), request->guard_size);
        return proto_check_label(request->label, "label", error);
}

static void request_try(struct model *model, struct allocation *allocation) {
        turn_request(&model->turns, &allocation->user->turns, &allocation->waiter.turn);
}

static void on_timer(struct model *model, struct timer *timer) {
        request_try(model, CONTAINER_OF(timer, struct allocation, timer));
}

static void try(struct model *model, struct waiter *waiter);

static void take_turn(struct turns *turns, struct turn *turn) {
        struct allocation *allocation = CONTAINER_OF(turn, struct allocation, waiter.turn);
        struct waiter *waiter = &allocation->waiter;

        if (!list_is_empty(&waiter->link) || !waitlist_defer(allocation->heap, waiter))
                try(model_of_turns(turns), waiter);
}

int allocation_new(struct heap *heap, struct receipt *receipt, const struct msg_alloc *request,
                   struct allocation_flags flags, struct allocation **ret, struct error *error) {
        size_t n = receipt->capacity;
        size_t items_size = n * sizeof(struct allocation_item),
               label_size = strlen(request->label) + 1;
        struct allocation *allocation = malloc(sizeof(*allocation) + items_size + label_size);

        if (!allocation)
                return fail_oom(error);
        *allocation = (struct allocation){ .heap = heap,
                                           .receipt = receipt,
                                           .user = receipt->session->user,
                                           .flags = flags,
                                           .waiter = { .queue = &receipt->session->user->turns,
                                                       .try = try } };
        list_init(&allocation->waiter.link);
        turn_init(&allocation->waiter.turn, take_turn);
        memset(allocation->items, 0, items_size);
        allocation->label = memcpy(allocation->items + n, request->label, label_size);
        allocation->flags.guard =
                !flags.draft && (flags.guard || flags.guard_front || heap->settings.flags.guard);
        allocation->alignment = request->alignment ?: heap->device->info.alignment;
        /* A set's builder lays its entries out from here, for whichever alignment they need. */
        if (flags.draft && !flags.table)
                allocation->alignment = PROTO_ALIGNMENT_MAX;
        allocation->guard_size = request->guard_size;
        allocation->timer.expire = on_timer;
        allocation->n_items = n;
        charge_take(&allocation->charges.memory, allocation->user, RESOURCE_OTHER_BYTES,
                    n * (COST_PLACED_BUFFER + COST_LABEL_BYTE * (label_size - 1)));
        heap->n_allocations++;
        *ret = allocation;
        return 0;
}

/* Ends the allocation, taking back what it has placed and not handed out. */
static void finish(struct model *model, struct allocation *allocation, const struct error *error) {
        bool frees_room = allocation->items[allocation->n_items - 1].buffer;
        struct heap *heap = allocation->heap;

        list_remove(&allocation->waiter.link);
        timer_disarm(model, &allocation->timer);
        turn_cancel(&allocation->waiter.turn);
        placement_undo(model, allocation);
        charge_drop(&allocation->charges.memory);
        charge_drop(&allocation->charges.request);
        heap->n_allocations--;
        if (frees_room)
                waitlists_wake(model, heap->device);
        if (allocation->receipt)
                allocation->done(allocation->userdata, error);
        free(allocation);
}

/* Asked again at each step, since the heap may be given to someone else meanwhile. */
static int check_admitted(struct model *model, const struct allocation *allocation,
                          struct error *error) {
        const struct session *session = allocation->receipt->session;
        const struct heap *heap = allocation->heap;
        int r = 0;

        if (!allocation->flags.table)
                r = heap_check_access(model, heap, session, MAY_WRITE, "allocate in", error)
                            ?: device_check_tenant(model, heap->device, session, error) ?: card_proof_check(heap->device, session, error);
        return r ?: user_check(model, allocation->user, LIMIT_BUFFERS, allocation->n_items, error);
}

static void commit(struct model *model, struct allocation *allocation) {
        struct receipt *receipt = allocation->receipt;
        struct session *session = receipt->session;
        struct heap_counters *counters = &allocation->heap->counters;
        struct error error;
        uint64_t id;

        if (check_admitted(model, allocation, &error) < 0) {
                finish(model, allocation, &error);
                return;
        }

        id = model_new_ids(model, allocation->n_items);
        for (size_t i = 0; i < allocation->n_items; i++, id++) {
                struct buffer *buffer = TAKE(allocation->items[i].buffer);

                buffer->allocator_pid = session->identity.pid;
                if (buffer->segment->guard) {
                        buffer->segment->guard->buffer = id;
                        guard_note_writer(model, buffer->segment, session);
                }
                buffer_publish(model, buffer, id, session);
                receipt->items[receipt->n_items++] =
                        (struct receipt_item){ .buffer = id, .writable = true };
                counters->n_allocated_bytes += buffer->size;
        }
        counters->n_allocations += allocation->n_items;
        finish(model, allocation, NULL);
}

/* One run of adjacent buffers at a time, so that a batch cannot flood the keeper. Returns 1 if
 * there was one. A client that maps its buffers zeroes them itself. */
static int clear_next(struct model *model, struct allocation *allocation) {
        const struct buffer *first = NULL;
        const struct extent *last = NULL;

        if (!allocation->flags.zero || !allocation->flags.no_map)
                return 0;
        for (; allocation->n_cleared < allocation->n_items; allocation->n_cleared++) {
                const struct buffer *buffer = allocation->items[allocation->n_cleared].buffer;

                if (!extent_is_placed(&buffer->extent))
                        continue;
                if (last &&
                    (last->after != &buffer->extent || extent_end(last) != buffer_offset(buffer)))
                        break;
                first = first ?: buffer;
                last = &buffer->extent;
        }
        if (!last)
                return 0;
        if (model->hooks->clear(model, allocation, first->segment, buffer_offset(first),
                                extent_end(last) - buffer_offset(first)) < 0)
                return -ENOMEM;
        allocation->clearing = true;
        return 1;
}

/* Takes the next step that the keeper's answers so far allow. */
static void advance(struct model *model, struct allocation *allocation) {
        struct error error;
        int r;

        while (allocation->n_ready < allocation->n_items &&
               allocation->items[allocation->n_ready].buffer->segment->state == SEGMENT_READY)
                allocation->n_ready++;
        if (allocation->n_ready < allocation->n_items || allocation->clearing)
                return;

        r = clear_next(model, allocation);
        if (r == 0) {
                commit(model, allocation);
        } else if (r < 0) {
                fail_oom(&error);
                finish(model, allocation, &error);
        }
}

static int create_segments(struct model *model, struct allocation *allocation,
                           struct error *error) {
        for (size_t i = 0; i < allocation->n_items; i++) {
                struct segment *segment = allocation->items[i].buffer->segment;

                if (segment->state != SEGMENT_PLANNED)
                        continue;
                segment->allocation = allocation;
                segment->wants_handle = i == 0 && !allocation->flags.no_map;
                if (model->hooks->create(model, segment) < 0)
                        return fail_oom(error);
                segment->state = SEGMENT_CREATING;
        }
        return 0;
}

static int place(struct model *model, struct allocation *allocation, bool *ret_hopeless,
                 struct error *error) {
        int r = placement_try(model, allocation, ret_hopeless, error);
        struct needs needs;

        if (r >= 0 || r == -EAGAIN || *ret_hopeless)
                return r;
        needs = placement_needs(allocation);
        return parking_make_room(model, allocation->heap, needs.segments, error) ? -EAGAIN : r;
}

/* This may free the allocation. */
static void try(struct model *model, struct waiter *waiter) {
        struct allocation *allocation = CONTAINER_OF(waiter, struct allocation, waiter);
        struct heap *heap = allocation->heap;
        bool hopeless = true;
        struct error error;
        int r;

        timer_disarm(model, &allocation->timer);
        turn_cancel(&allocation->waiter.turn);
        turns_add_effort(&model->turns, allocation->n_items * EFFORT_ITEM);
        if (allocation->awaits_dying && heap->device->dying + heap->leaving > 0) {
                waitlist_add(heap, waiter, (struct needs){});
                return;
        }
        allocation->awaits_dying = false;

        r = check_admitted(model, allocation, &error);
        if (r >= 0 && (r = device_check_in_use(heap->device, &error)) < 0)
                hopeless = false;
        if (r >= 0)
                r = place(model, allocation, &hopeless, &error);

        if (r >= 0 && create_segments(model, allocation, &error) >= 0) {
                list_append(&heap->device->preparing, &allocation->waiter.link);
                advance(model, allocation);
        } else if (r == -EAGAIN) {
                waitlist_add(heap, waiter, (struct needs){});
        } else if (r < 0 && !hopeless && now_usec() < allocation->deadline) {
                waitlist_add(heap, waiter, placement_needs(allocation));
                timer_arm(model, &allocation->timer, allocation->deadline);
        } else {
                finish(model, allocation, &error);
        }
}

void allocation_start(struct model *model, struct allocation *allocation) {
        placement_sample(model, allocation);
        if (!waitlist_defer(allocation->heap, &allocation->waiter))
                try(model, &allocation->waiter);
}

void allocation_cancel(struct model *model, struct allocation *allocation) {
        /* While the keeper clears its ranges nobody else may get them, so it stays till then. */
        allocation->receipt = NULL;
        charge_take(&allocation->charges.request, allocation->user, LIMIT_REQUESTS, 1);
        if (!allocation->clearing)
                finish(model, allocation, NULL);
}

static bool uses(const struct allocation *allocation, const struct segment *segment) {
        for (size_t i = allocation->n_ready; i < allocation->n_items; i++)
                if (allocation->items[i].buffer->segment == segment)
                        return true;
        return false;
}

/* The driver may have less room than the quotas allow, or none for a guard that nobody asked for.
 * So a failed allocation is tried once more at its smallest, and then until its deadline. */
static void recover(struct model *model, struct allocation *allocation, bool only_sampled,
                    const struct error *error) {
        struct device *device = allocation->heap->device;
        bool full = error->code == -ENOMEM, was_minimal = allocation->minimal,
             had_idle = device->idle > 0;
        struct error refusal = *error;

        if (full && was_minimal && parking_make_room(model, allocation->heap, 0, &refusal))
                was_minimal = false;
        if (!only_sampled && !(full && (!was_minimal || now_usec() < allocation->deadline))) {
                finish(model, allocation, &refusal);
                return;
        }

        allocation->minimal = true;
        placement_undo(model, allocation);
        if (full && had_idle)
                segments_reclaim(model, device, NULL);

        list_remove(&allocation->waiter.link);
        if (was_minimal) {
                timer_arm(model, &allocation->timer,
                          min_u64(allocation->deadline, now_usec() + DRIVER_FULL_RETRY_USEC));
        } else {
                allocation->awaits_dying = full;
                request_try(model, allocation);
        }
}

/* Capacity= may promise more pages than the keeper can ever make, and then waiting is useless. */
static bool exceeds_keeper(const struct model *model, const struct allocation *allocation,
                           const struct segment *segment) {
        const struct hal_device_info *info = &segment->heap->device->info;
        uint64_t size = 0;

        if (!segment_is_backed(segment) || info->memory_limit == 0)
                return false;
        for (size_t i = 0; i < allocation->n_items; i++)
                size += allocation->items[i].size;
        return size > info->total || size + model->bookkeeping.max_size > info->memory_limit;
}

/* @allocation has a buffer in @segment, or may have if that is packed. */
static void take_answer(struct model *model, struct allocation *allocation,
                        const struct segment *segment, const struct error *error) {
        if (!error)
                advance(model, allocation);
        else if (allocation->heap != segment->heap || !uses(allocation, segment))
                return;
        else if (exceeds_keeper(model, allocation, segment))
                finish(model, allocation, error);
        else
                recover(model, allocation, segment->flags.sampled, error);
}

void allocations_segment_created(struct model *model, struct segment *segment,
                                 const struct error *error) {
        struct device *device = segment->heap->device;

        if (!error) {
                segment->state = SEGMENT_READY;
                model_mark(model, OBJECT_SEGMENT, &segment->node);
                if (segment_release_if_unused(model, segment))
                        waitlists_wake(model, device);
        }

        /* Only a packed segment can serve several, so the others' answers need no search. */
        if (segment->flags.packed)
                LIST_FOREACH (struct allocation, allocation, &device->preparing, waiter.link)
                        take_answer(model, allocation, segment, error);
        else if (segment->move)
                move_segment_created(model, segment, error);
        else if (segment->n_buffers > 0)
                take_answer(model, segment->allocation, segment, error);
        if (error)
                segment_destroyed(model, segment);
}

void allocation_cleared(struct model *model, struct allocation *allocation,
                        const struct error *error) {
        allocation->clearing = false;
        if (error || !allocation->receipt)
                finish(model, allocation, error);
        else
                advance(model, allocation);
}

void allocations_abandon(struct model *model) {
        TREE_FOREACH (struct device, device, &model->devices)
                LIST_FOREACH (struct allocation, allocation, &device->preparing, waiter.link)
                        finish(model, allocation, NULL);
}
