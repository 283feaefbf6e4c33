/* SPDX-License-Identifier: MIT */

/* What can be filled in and checked only when all of a configuration's files have been read. */

#include <string.h>

#include "base/text.h"
#include "daemon/config/config.h"

static int fail_at(struct config_place place, const char *section, const char *name,
                   struct error *error) {
        return fail(error, error->code, "%s:%u: [%s %.80s] %s", place.path, place.line, section,
                    name, error->text);
}

int heap_config_refuse_sum(const struct heap_config *heap, uint64_t sum, uint64_t capacity,
                           struct error *error) {
        char device[HAL_NAME_MAX];

        hal_name_format(heap->device, device);
        fail(error, -ENOSPC,
             "MinSize=: with this heap, %s is set aside on %s, which is more than its capacity of "
             "%s: lower a MinSize=, or raise Capacity=",
             SIZE_TEXT(sum), device, SIZE_TEXT(capacity));
        return fail_at(heap->min_size_place, "Heap", heap->name, error);
}

/* A capacity that is a share is known only once the device is open. */
static int check_min_size(const struct config *config, const struct heap_config *heap,
                          struct error *error) {
        struct amount capacity = config_for_device(config, heap->device).capacity;
        uint64_t sum = 0;

        if (heap->settings.max_size != 0 && heap->min_size > heap->settings.max_size) {
                fail(error, -EINVAL, "MinSize=: %s is more than its MaxSize= of %s",
                     SIZE_TEXT(heap->min_size), SIZE_TEXT(heap->settings.max_size));
                return fail_at(heap->min_size_place, "Heap", heap->name, error);
        }
        LIST_FOREACH (struct heap_config, other, &config->heaps, link) {
                if (heap_config_is_on(other, heap->device))
                        sum = add_saturating(sum, other->min_size);
                if (other == heap)
                        break;
        }
        if (capacity.unit == AMOUNT_BYTES && sum > capacity.value)
                return heap_config_refuse_sum(heap, sum, capacity.value, error);
        return 0;
}

static int complete_heap(const struct config *config, struct heap_config *heap,
                         struct error *error) {
        bool on_host;

        if (!heap->has_device)
                heap->device = config->default_device;
        /* Whether an accelerator has a fabric is known only once it is open. */
        on_host = heap->device.kind == HAL_KIND_HOST;
        if (heap_settings_check(&heap->settings, heap->device, !on_host, error) < 0)
                return fail_at(!on_host                      ? heap->mode_place
                               : heap->settings.flags.fabric ? heap->fabric_place
                                                             : heap->park_place,
                               "Heap", heap->name, error);
        return heap->min_size > 0 ? check_min_size(config, heap, error) : 0;
}

static int complete_set(const struct config *config, struct set_config *set, struct error *error) {
        const struct heap_config *heap = config_find_heap(config, set->heap);
        char device[HAL_NAME_MAX];

        if (!set->path) {
                fail(error, -EINVAL, "needs Path=, with a model's file or folder");
                return fail_at(set->place, "Set", set->name, error);
        }
        if (*set->heap && !heap) {
                fail(error, -ENOENT,
                     "Heap=: there is no [Heap %s], and only a configured heap is there at a boot",
                     set->heap);
                return fail_at(set->heap_place, "Set", set->name, error);
        }

        set->device = heap ? heap->device : set->has_device ? set->device : config->default_device;
        hal_name_format(set->device, device);
        if (!heap)
                snprintf(set->heap, sizeof(set->heap), "%u@%.40s", geteuid(), device);
        return 0;
}

int config_complete(struct config *config, struct error *error) {
        LIST_FOREACH (struct heap_config, heap, &config->heaps, link)
                if (complete_heap(config, heap, error) < 0)
                        return error->code;
        LIST_FOREACH (struct set_config, set, &config->sets, link)
                if (complete_set(config, set, error) < 0)
                        return error->code;
        return 0;
}
