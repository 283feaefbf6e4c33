/* SPDX-License-Identifier: MIT */

/* MinSize=: the room that a device keeps for some heaps, and so what it has for each. */

#pragma once

#include "daemon/model/heap.h"

/* Which unused segments are taken to be gone. */
enum room {
        ROOM_NOW,
        ROOM_WITHOUT_IDLE,
        ROOM_SOON, /* the dying ones too */
};

uint64_t heap_min_size(const struct heap *heap);
/* It is not saved, since every front end reads it from the configuration. */
void heap_set_min_size(struct heap *heap, uint64_t size);

/* The bytes of new segments that the device's capacity allows @heap. */
uint64_t heap_device_room(const struct heap *heap, enum room when);
/* Likewise, if the device were empty. */
uint64_t heap_device_limit(const struct heap *heap);
/* What the heaps other than @except, which may be NULL, have set aside and do not use. */
uint64_t device_set_aside(const struct device *device, const struct heap *except, enum room when);
/* Adds to a refusal what other heaps have set aside. It names one that @viewer may see, if given.
 */
void heap_describe_set_aside(const struct model *model, const struct heap *heap,
                             const struct session *viewer, struct error *error);

/* Fails unless an open @device can set aside what @config asks for. */
int device_check_set_aside(const struct model *model, const struct config *config,
                           const struct device *device, struct error *error);
/* Logs that failure, for where the configuration cannot be refused. */
void device_report_set_aside(const struct model *model, const struct device *device);

/* What both its max_size and its device allow now. */
static inline uint64_t heap_room_now(const struct heap *heap) {
        return min_u64(heap_room(heap), heap_device_room(heap, ROOM_NOW));
}

/* The same once idle and dying segments are gone. */
static inline uint64_t heap_room_soon(const struct heap *heap) {
        return min_u64(sub_saturating(heap_max_size(heap), heap->reserved - heap->idle),
                       heap_device_room(heap, ROOM_SOON));
}
