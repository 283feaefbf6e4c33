/* SPDX-License-Identifier: MIT */
/* Reserving addresses, creating memory, and mapping one onto the other. */

#include "tests/sim/ascend/streams.h"

#define V2_RESERVATION_MAX (128 * GIB)

static int check_prop(const struct drv_prop *prop) {
        if (!prop || prop->reserved != 0 || prop->side > SIDE_HOST_NUMA ||
            prop->page_type > PAGE_GIANT || prop->memory_type > MEMORY_TS_DDR)
                return DRV_INVALID_VALUE;
        if (prop->side != SIDE_DEVICE)
                return DRV_NOT_SUPPORTED; /* host memory is not simulated */
        return prop->device < (uint32_t)by_manager(64, 65) ? 0 : DRV_INVALID_VALUE;
}

static int64_t device_of_prop(const struct drv_prop *prop) {
        return prop ? device_of_logical(prop->device) : NO_DEVICE;
}

static uint64_t granularity(const struct drv_prop *prop) {
        return prop->page_type == PAGE_GIANT ? GIB : HUGE_PAGE;
}

int halMemGetAllocationGranularity(const struct drv_prop *prop, uint32_t option, size_t *ret) {
        CALL(device_of_prop(prop));
        int r = ret ? check_prop(prop) : DRV_INVALID_VALUE;

        if (option > 1)
                return DRV_NOT_SUPPORTED;
        if (r == 0)
                *ret = granularity(prop);
        return r;
}

int halMemCreate(struct drv_handle **ret, size_t size, const struct drv_prop *prop,
                 uint64_t flags) {
        CALL(device_of_prop(prop));
        const struct object *memory;
        int r;

        r = ret && size != 0 && flags == 0 ? check_prop(prop) : DRV_INVALID_VALUE;
        if (r != 0)
                return r;
        if (size % (driver.model->v3 ? granularity(prop) : HUGE_PAGE) != 0)
                return by_manager(DRV_PARA_ERROR, DRV_INVALID_VALUE);
        if (model_has_ddr(driver.model)
                    ? prop->memory_type != MEMORY_DDR && prop->memory_type != MEMORY_P2P_DDR
                    : prop->memory_type != MEMORY_HBM && prop->memory_type != MEMORY_P2P_HBM)
                return DRV_NOT_SUPPORTED;
        r = require_device(prop->device);
        if (r != 0)
                return r;

        memory = memory_create(prop->device, align_up(size, granularity(prop)));
        if (!memory)
                return DRV_OUT_OF_MEMORY;
        *ret = handle_pointer(object_add((struct object){ .kind = HANDLE,
                                                          .device = memory->device,
                                                          .size = memory->size,
                                                          .memory = memory->id }));
        return 0;
}

int halMemRelease(struct drv_handle *handle) {
        CALL(device_of_handle(handle));
        struct object *object;

        if (!handle)
                return DRV_INVALID_VALUE;
        object = handle_object(handle);
        if (!(object->flags & IMPORTED))
                check_no_importers(object->memory, 0);
        object_remove(object);
        return 0;
}

static uint64_t fixed_alignment(uint64_t size) {
        uint64_t alignment = HUGE_PAGE;

        while (!driver.model->v3 && alignment < size && alignment < GIB)
                alignment *= 2;
        return alignment;
}

int halMemAddressReserve(void **ret, size_t size, size_t alignment, void *fixed, uint64_t flags) {
        CALL(NO_DEVICE);
        uint64_t address = (uintptr_t)fixed, unit = HUGE_PAGE;
        int r;

        if (!ret || size == 0 || alignment != 0 || (flags & 0xff) > PAGE_GIANT ||
            address % fixed_alignment(size) != 0)
                return DRV_INVALID_VALUE;
        if (driver.model->v3) {
                if (size >= GIB || (flags & RESERVE_DEVICE_SHARE))
                        unit = GIB;
        } else if (!fixed && (flags & (RESERVE_DEVICE_SHARE | RESERVE_REMOTE_MAP))) {
                return DRV_NOT_SUPPORTED;
        } else if (size > V2_RESERVATION_MAX) {
                return DRV_INVALID_VALUE;
        }
        r = require_any_device();
        if (r != 0)
                return r;

        size = align_up(size, unit);
        if (fixed && !range_within(address - driver.window, size, driver.window_size))
                return DRV_INVALID_VALUE;
        if (!fixed)
                address = address_pick(size, unit);
        if (address == 0 || own_overlap(address, size, false))
                return DRV_OUT_OF_MEMORY;

        object_add((struct object){ .kind = RESERVATION, .address = address, .size = size });
        *ret = (void *)address;
        return 0;
}

int halMemAddressFree(void *address) {
        CALL(NO_DEVICE);
        struct object *reservation = own_range(RESERVATION, (uintptr_t)address);

        if (!reservation)
                return DRV_INVALID_VALUE;
        if (own_overlap(reservation->address, reservation->size, true))
                return by_manager(DRV_IOCTL_FAIL, DRV_BUSY);
        object_remove(reservation);
        return 0;
}

static struct object *reservation_around(uint64_t address, uint64_t size) {
        struct object *range = object_at(sim_self()->id, address, false);

        if (!range || range->kind != RESERVATION ||
            !range_within(address - range->address, size, range->size))
                return NULL;
        return range;
}

static int check_vacant(uint64_t address, uint64_t size) {
        const struct object *first = object_at(sim_self()->id, address, true);

        if (!own_overlap(address, size, true))
                return 0;
        return by_manager(DRV_IOCTL_FAIL,
                          first && (first->flags & IMPORTED) ? DRV_PARA_ERROR : DRV_REPEATED_USE);
}

static int check_fits(const struct object *handle, const struct object *reservation, size_t size) {
        if (size > handle->size)
                return by_manager(DRV_PARA_ERROR, DRV_INVALID_VALUE);
        if (size < handle->size)
                return violation(DRV_PARA_ERROR, "documented", "a handle must be mapped whole");
        if (!(reservation->flags & USED))
                return 0;
        if (reservation->device != handle->device)
                return violation(DRV_PARA_ERROR, "documented", "a reservation serves one device");
        if ((reservation->flags ^ handle->flags) & IMPORTED)
                return violation(DRV_PARA_ERROR, "documented",
                                 "a reservation serves own or imported handles, not both");
        return 0;
}

int halMemMap(void *address, size_t size, size_t offset, struct drv_handle *handle,
              uint64_t flags) {
        CALL(device_of_handle(handle));
        struct object *reservation, mapping;
        uint64_t start = (uintptr_t)address;
        int r;

        if (!address || !handle || size == 0 || offset != 0 || flags != 0)
                return DRV_INVALID_VALUE;
        mapping = *handle_object(handle);
        if (start % HUGE_PAGE != 0 || size % HUGE_PAGE != 0)
                return DRV_PARA_ERROR;
        reservation = reservation_around(start, size);
        if (!reservation)
                return by_manager(DRV_PARA_ERROR, DRV_INVALID_VALUE);
        r = check_vacant(start, size);
        if (r == 0)
                r = check_fits(&mapping, reservation, size);
        if (r != 0)
                return r;
        if ((mapping.flags & IMPORTED) && !object_find(mapping.source))
                return DRV_PARA_ERROR;

        reservation->device = mapping.device;
        reservation->flags = USED | (mapping.flags & IMPORTED);
        mapping.kind = MAPPING;
        mapping.address = start;
        object_add(mapping);
        return 0;
}

int halMemUnmap(void *address) {
        CALL(device_of_address((uintptr_t)address));
        uint64_t start = (uintptr_t)address;
        struct object *mapping = own_range(MAPPING, start);

        if (!mapping && driver.model->v3 &&
            (start % HUGE_PAGE != 0 || !reservation_around(start, 1)))
                return DRV_INVALID_VALUE;
        if (!mapping)
                return DRV_PARA_ERROR;
        streams_check_unused(mapping);
        object_remove(mapping);
        return 0;
}

int halMemSetAccess(void *address, size_t size, struct drv_access *access, size_t count) {
        CALL(device_of_address((uintptr_t)address));
        const struct object *mapping = own_range(MAPPING, (uintptr_t)address);

        if (!mapping || size != mapping->size || !access || count == 0)
                return DRV_INVALID_VALUE;

        /* There is no read-only mapping. Windows for the CPU or another device depend on links
         * that a machine need not have. */
        for (size_t i = 0; i < count; i++)
                if (access[i].type != ACCESS_READ_WRITE || access[i].side != SIDE_DEVICE ||
                    device_of_logical(access[i].id) != mapping->device)
                        return DRV_NOT_SUPPORTED;
        return 0;
}
