/* SPDX-License-Identifier: MIT */

/* Sums up the room that is set aside, and checks that a device has it. */

#include "daemon/model/set-aside.h"
#include "base/text.h"

static uint64_t in_granules(const struct device *device, uint64_t size) {
        return device_is_known(device) ? align_up(size, device->info.granularity) : size;
}

uint64_t heap_min_size(const struct heap *heap) {
        return in_granules(heap->device, heap->min_size);
}

void heap_set_min_size(struct heap *heap, uint64_t size) {
        heap->min_size = size;
        list_remove(&heap->min_size_link);
        if (size > 0)
                list_append(&heap->device->min_size_heaps, &heap->min_size_link);
}

static uint64_t count_taken(uint64_t reserved, uint64_t idle, uint64_t dying, enum room when) {
        return reserved - (when == ROOM_NOW ? 0 : idle) + (when == ROOM_SOON ? 0 : dying);
}

#define TAKEN(owner, when) count_taken((owner)->reserved, (owner)->idle, (owner)->dying, when)

static uint64_t unused_of(const struct heap *heap, enum room when) {
        return sub_saturating(heap_min_size(heap), TAKEN(heap, when));
}

uint64_t device_set_aside(const struct device *device, const struct heap *except, enum room when) {
        uint64_t sum = 0;

        LIST_FOREACH (struct heap, heap, &device->min_size_heaps, min_size_link)
                if (heap != except)
                        sum = add_saturating(sum, unused_of(heap, when));
        return sum;
}

/* Where less is free than is set aside, it goes to whichever of those heaps asks first. */
uint64_t heap_device_room(const struct heap *heap, enum room when) {
        const struct device *device = heap->device;
        uint64_t vacant = sub_saturating(device->capacity, TAKEN(device, when));

        return max_u64(sub_saturating(vacant, device_set_aside(device, heap, when)),
                       min_u64(vacant, unused_of(heap, when)));
}

uint64_t heap_device_limit(const struct heap *heap) {
        uint64_t limit = heap->device->capacity;

        LIST_FOREACH (struct heap, other, &heap->device->min_size_heaps, min_size_link)
                if (other != heap)
                        limit = sub_saturating(limit, heap_min_size(other));
        return max_u64(limit, min_u64(heap->device->capacity, heap_min_size(heap)));
}

void heap_describe_set_aside(const struct model *model, const struct heap *heap,
                             const struct session *viewer, struct error *error) {
        uint64_t sum = 0;
        const struct heap *largest = NULL;
        size_t n = 0;

        LIST_FOREACH (struct heap, other, &heap->device->min_size_heaps, min_size_link) {
                if (other == heap)
                        continue;
                n++;
                sum = add_saturating(sum, heap_min_size(other));
                if (viewer && heap_permissions(model, other, viewer) & MAY_READ &&
                    (!largest || other->min_size > largest->min_size))
                        largest = other;
        }
        if (n > 0)
                error_append(error, ". MinSize= has %s set aside for %s%s%s, with %s unused",
                             SIZE_TEXT(sum),
                             largest ? "heap "
                             : n > 1 ? "other heaps"
                                     : "another heap",
                             largest ? largest->name : "", largest && n > 1 ? " and others" : "",
                             SIZE_TEXT(device_set_aside(heap->device, heap, ROOM_SOON)));
}

int device_check_set_aside(const struct model *model, const struct config *config,
                           const struct device *device, struct error *error) {
        uint64_t capacity = device_capacity_under(config, device), sum = 0, unused = 0;
        uint64_t vacant = sub_saturating(capacity, TAKEN(device, ROOM_SOON));
        const struct heap_config *raised = NULL;

        LIST_FOREACH (struct heap_config, wanted, &config->heaps, link) {
                const struct heap *heap;

                if (wanted->min_size == 0 || !heap_config_is_on(wanted, device->hal_name))
                        continue;
                sum = add_saturating(sum, in_granules(device, wanted->min_size));
                if (sum > capacity)
                        return heap_config_refuse_sum(wanted, sum, capacity, error);

                heap = heap_find(model, wanted->name);
                unused += sub_saturating(in_granules(device, wanted->min_size),
                                         heap ? TAKEN(heap, ROOM_SOON) : 0);
                /* A shortage that is there already must not keep every reload from working. */
                if (!heap || heap->device != device || wanted->min_size > heap->min_size ||
                    config == model->config)
                        raised = wanted;
        }
        if (!raised || unused <= vacant)
                return 0;
        return fail(error, -EBUSY,
                    "%s:%u: [Heap %s] MinSize=: %s would have to keep %s free, and has only %s of "
                    "its capacity of %s left, since other heaps use the room: shmctl usage shows "
                    "what keeps it",
                    raised->min_size_place.path, raised->min_size_place.line, raised->name,
                    device->name, SIZE_TEXT(unused), SIZE_TEXT(vacant), SIZE_TEXT(capacity));
}

void device_report_set_aside(const struct model *model, const struct device *device) {
        struct error error;

        if (model->config && device_is_known(device) &&
            device_check_set_aside(model, model->config, device, &error) < 0)
                log_entry(LOG_ERR,
                          &(struct log_subject){ .message_id = MESSAGE_CONFIG_REFUSED,
                                                 .device = device->name },
                          "%s. Meanwhile the heaps with MinSize= share what is free.", error.text);
}
