/* SPDX-License-Identifier: MIT */
/* The older route: halMemAlloc(), and sharing by name. */

#include "tests/sim/ascend/streams.h"

#define SMALL_PAGE (4 * KIB) /* the device's, whatever the host has */
#define PIDS_PER_CALL 31

int halMemAlloc(void **ret, unsigned long long size, unsigned long long flags) {
        CALL(device_of_logical(ALLOC_DEVICE(flags)));
        uint64_t page = flags & ALLOC_HUGE ? HUGE_PAGE : SMALL_PAGE, address;
        const struct object *memory;
        int r;

        /* The driver would take a stray value in *ret for a wanted address. */
        if (!ret || *ret || size == 0)
                return DRV_INVALID_VALUE;
        if (ALLOC_KIND(flags) != ALLOC_KIND_DEVICE ||
            (flags & ALLOC_HBM && model_has_ddr(driver.model)))
                return DRV_NOT_SUPPORTED;
        r = require_device(ALLOC_DEVICE(flags));
        if (r != 0)
                return r;

        address = address_pick(align_up(size, page), page);
        memory = address != 0 ? memory_create(ALLOC_DEVICE(flags), align_up(size, page)) : NULL;
        if (!memory)
                return DRV_OUT_OF_MEMORY;
        object_add((struct object){ .kind = ALLOCATION,
                                    .flags = (flags & ALLOC_HUGE ? HUGE_PAGES : 0) |
                                             (flags & ALLOC_READ_ONLY ? READ_ONLY : 0),
                                    .device = memory->device,
                                    .address = address,
                                    .size = size,
                                    .memory = memory->id });
        *ret = (void *)address;
        return 0;
}

static uint64_t count_names(const struct object *allocation) {
        uint64_t n = 0;

        LIST_FOREACH (object)
                n += object->kind == NAME && object->source == allocation->id;
        return n;
}

int halMemFree(void *address) {
        CALL(device_of_address((uintptr_t)address));
        struct object *allocation = own_range(ALLOCATION, (uintptr_t)address);

        if (!allocation)
                return DRV_INVALID_VALUE;
        if (count_names(allocation) > 0)
                violation(0, "order", "the allocation's name must be destroyed first");
        check_no_importers(allocation->memory, 0);
        object_remove(allocation);
        return 0;
}

/* A name spells out its object's id, so it can be guessed, as the real ones can. */
static void format_name(uint64_t id, char name[NAME_LENGTH + 1]) {
        snprintf(name, NAME_LENGTH + 1, "%0*llx", NAME_LENGTH, (unsigned long long)id);
}

static bool is_plausible(const char *name) {
        return !text_is_empty(name) && strnlen(name, NAME_LENGTH + 1) <= NAME_LENGTH;
}

/* 0 if @name cannot be parsed. */
static uint64_t parse_name(const char *name) {
        char canonical[NAME_LENGTH + 1];
        uint64_t id;

        if (!is_plausible(name))
                return 0;
        id = strtoull(name, NULL, 16);
        format_name(id, canonical);
        return strcmp(name, canonical) == 0 ? id : 0;
}

static struct object *find_name(const char *name) {
        struct object *object = object_find(parse_name(name));

        return object && object->kind == NAME && object->server == driver.server ? object : NULL;
}

/* The answer to whitelisting or destroying a name that is not there. */
static int missing_name(const char *name) {
        uint64_t id = parse_name(name);

        if (!is_plausible(name))
                return DRV_INVALID_VALUE;
        LIST_FOREACH (object)
                if (object->kind == OPENED && object->source == id)
                        return DRV_INVALID_HANDLE;
        return DRV_PARA_ERROR;
}

int halShmemCreateHandle(uint64_t address, size_t size, char *name, uint32_t name_size) {
        CALL(device_of_address(address));
        const struct object *allocation = own_range(ALLOCATION, address), *added;

        if (address == 0 || size == 0 || !name || name_size <= NAME_LENGTH)
                return DRV_INVALID_VALUE;
        if (!allocation || size > allocation->size || (allocation->flags & READ_ONLY) ||
            count_names(allocation) >= driver.names_max)
                return DRV_PARA_ERROR;
        if (size % (allocation->flags & HUGE_PAGES ? HUGE_PAGE : SMALL_PAGE) != 0)
                violation(0, "exposure", "sharing %zu bytes shares the rest of their page", size);

        object_find(allocation->memory)->flags |= EXPORTED;
        added = object_add((struct object){ .kind = NAME,
                                            .server = driver.server,
                                            .device = allocation->device,
                                            .size = size,
                                            .memory = allocation->memory,
                                            .source = allocation->id });
        format_name(added->id, name);
        return 0;
}

int halShmemSetPidHandle(const char *name, int *pids, int count) {
        CALL(device_of(find_name(name)));
        uint64_t limit = driver.model->level == LEVEL_VMM_V2 ? 32768 : 31;
        struct object *share = find_name(name);
        int r = DRV_PARA_ERROR;

        if (!pids || count < 1 || count > PIDS_PER_CALL)
                return DRV_INVALID_VALUE;
        if (!share)
                return missing_name(name);
        /* Room is checked before the pids are looked at, so a full list cannot be refreshed. */
        if (!is_mine(share) ||
            share->n_pids + (uint64_t)count > min_u64(limit, driver.whitelist_max))
                return DRV_PARA_ERROR;

        for (int i = 0; i < count; i++) {
                if (pids[i] != 0 && pids[i] != sim_self()->pid) {
                        whitelist_add(share, pids[i]);
                        r = 0;
                }
        }
        return r;
}

static int open_name(uint32_t device, const char *name, uint64_t *ret) {
        const struct object *share = find_name(name);
        uint64_t address;
        int r;

        r = ret && parse_name(name) != 0 ? require_device(device) : DRV_INVALID_VALUE;
        if (r == 0)
                r = share ? check_import(share, device, DRV_PARA_ERROR) : DRV_PARA_ERROR;
        if (r != 0)
                return r;

        address = address_pick(share->size, HUGE_PAGE);
        if (address == 0)
                return DRV_OUT_OF_MEMORY;
        object_add((struct object){ .kind = OPENED,
                                    .flags = IMPORTED,
                                    .device = driver.physical[device],
                                    .address = address,
                                    .size = share->size,
                                    .memory = share->memory,
                                    .source = share->id });
        *ret = address;
        return 0;
}

int halShmemOpenHandle(const char *name, uint64_t *ret) {
        CALL(device_of_logical(driver.last_opened));

        return open_name(driver.last_opened, name, ret);
}

int halShmemOpenHandleByDevId(uint32_t device, const char *name, uint64_t *ret) {
        CALL(device_of_logical(device));

        return open_name(device, name, ret);
}

int halShmemCloseHandle(uint64_t address) {
        CALL(device_of_address(address));
        struct object *opened = own_range(OPENED, address);

        if (!opened)
                return address == 0 ? DRV_INVALID_VALUE : DRV_PARA_ERROR;
        streams_check_unused(opened);
        object_remove(opened);
        return 0;
}

int halShmemDestroyHandle(const char *name) {
        CALL(device_of(find_name(name)));
        struct object *share = find_name(name);

        if (!share)
                return missing_name(name);
        if (!is_mine(share))
                return DRV_IOCTL_FAIL;
        check_no_importers(share->memory, share->id);
        object_remove(share);
        return 0;
}
