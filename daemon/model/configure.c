/* SPDX-License-Identifier: MIT */

/* Bringing a model in line with a configuration, at the start and on each reload. */

#include "daemon/model/heap-rules.h"
#include "daemon/model/lifecycle.h"
#include "daemon/model/resident.h"
#include "daemon/model/set-aside.h"
#include "daemon/model/waitlist.h"

static bool may_be_on(const struct heap *heap, const struct device *device) {
        return heap->device == device || (!heap_is_in_use(heap) && list_is_empty(&heap->segments));
}

/* Does the part that can fail: adds the device and the heap if they are missing. */
static int prepare_heap(struct model *model, const struct config *config,
                        const struct heap_config *wanted, bool starting, struct error *error) {
        struct device *device = device_get(model, wanted->device);
        struct heap *heap = heap_find(model, wanted->name);

        if (device && !heap)
                heap = heap_new(model, model_new_id(model), wanted->name, device, false);
        if (!device || !heap)
                return fail_oom(error);
        if (may_be_on(heap, device))
                return 0;

        fail(error, -EBUSY,
             "%s:%u: Device=: heap %s still has memory on %s, or parked from there, and cannot "
             "move to %s: unlink its sets and free its buffers first",
             wanted->path, wanted->line, heap->name, heap->device->name, device->name);
        if (!starting)
                return error->code;
        log_entry(LOG_ERR,
                  &(struct log_subject){ .message_id = MESSAGE_CONFIG_REFUSED, .heap = heap->name },
                  "%s. It keeps its old settings.", error->text);
        return 0;
}

static bool same_access(const struct heap_settings *a, const struct heap_settings *b) {
        return a->uid == b->uid && a->gid == b->gid && a->mode == b->mode &&
               strcmp(a->tenant, b->tenant) == 0 && strcmp(a->readers, b->readers) == 0;
}

static bool same_settings(const struct heap_settings *a, const struct heap_settings *b) {
        return same_access(a, b) && heap_flags_encode(a->flags) == heap_flags_encode(b->flags) &&
               a->max_size == b->max_size && a->guard_sample == b->guard_sample;
}

static void apply_heap(struct model *model, struct heap *heap, const struct heap_config *wanted,
                       bool is_new) {
        struct device *device = device_get(model, wanted->device);
        bool moves = heap->device != device;

        if (!may_be_on(heap, device))
                return;
        if (!moves && heap->origin == HEAP_CONFIGURED &&
            same_settings(&heap->settings, &wanted->settings))
                return;

        /* Whoever maps a segment goes on reaching all of it, even if no longer admitted. */
        if (!same_access(&heap->settings, &wanted->settings))
                heap_retire_segments(model, heap);
        if (moves)
                list_remove(&heap->waitlist.device_link);
        heap->device = device;
        heap->origin = HEAP_CONFIGURED;
        heap->settings = wanted->settings;
        model_mark(model, OBJECT_HEAP, &heap->node);
        heap_announce(model, heap, NULL, is_new ? MESSAGE_HEAP_CREATED : MESSAGE_HEAP_CHANGED,
                      is_new ? "Created" : "Changed");
}

static void drop_unconfigured(struct model *model, struct heap *heap) {
        if (config_find_heap(model->config, heap->name))
                return;
        if (!heap_is_in_use(heap)) {
                heap_discard(model, heap, NULL);
                return;
        }
        log_entry(LOG_WARNING,
                  &(struct log_subject){ .message_id = MESSAGE_HEAP_CHANGED,
                                         .heap = heap->name,
                                         .device = heap->device->name },
                  "Heap %s is no longer configured but still in use. It stays until a reload finds "
                  "it empty, or until shmctl remove-heap.",
                  heap->name);
}

int model_configure(struct model *model, const struct config *config, bool starting,
                    struct error *error) {
        uint64_t first_id = model->next_id;
        int r = 0;

        LIST_FOREACH (struct heap_config, wanted, &config->heaps, link)
                r = r < 0 ? r : prepare_heap(model, config, wanted, starting, error);
        /* A start cannot be refused for what is in use, or that memory would be out of reach. */
        TREE_FOREACH (struct device, device, &model->devices)
                if (r >= 0 && !starting && device_is_known(device))
                        r = device_check_set_aside(model, config, device, error);
        if (r >= 0)
                r = residents_prepare(model, config, error);
        if (r < 0) {
                for (struct heap *heap; (heap = TREE_FROM(&model->heaps, first_id, struct heap));)
                        heap_free(model, heap);
                return r;
        }

        model->config = config;
        TREE_FOREACH (struct device, device, &model->devices)
                device_configure(model, device);
        TREE_FOREACH (struct heap, heap, &model->heaps) {
                heap_set_min_size(heap, 0);
                waitlist_retry_all(model, heap);
        }
        LIST_FOREACH (struct heap_config, wanted, &config->heaps, link) {
                struct heap *heap = heap_find(model, wanted->name);

                apply_heap(model, heap, wanted, heap->node.key >= first_id);
                if (heap_config_is_on(wanted, heap->device->hal_name))
                        heap_set_min_size(heap, wanted->min_size);
        }
        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (heap->origin == HEAP_CONFIGURED && !heap->removed)
                        drop_unconfigured(model, heap);
        TREE_FOREACH (struct device, device, &model->devices)
                device_report_set_aside(model, device);
        residents_configure(model, starting);
        return 0;
}
