/* SPDX-License-Identifier: MIT */

/*
 * The keeper's side of the two VMM routes. They differ only in the form of the exported handle.
 *
 * Memory can be exported once, so a segment has one whitelist for life. A mapping keeps the memory
 * alive after the keeper has released it.
 */

#include "hal/ascend/driver.h"
#include "hal/ascend/segment.h"

static struct ascend_properties properties_of(const struct ascend_device *device) {
        return (struct ascend_properties){
                .side = ASCEND_SIDE_DEVICE,
                .device = device->ids.logical,
                .module = ASCEND_MODULE_APPLICATION,
                .page_type = ASCEND_PAGE_HUGE,
                .memory_type = device->has_ddr ? ASCEND_MEMORY_DDR : ASCEND_MEMORY_HBM,
        };
}

int ascend_vmm_granularity(const struct ascend_device *device, uint64_t *ret, struct error *error) {
        struct ascend_properties properties = properties_of(device);
        size_t granularity = ASCEND_HUGE_PAGE;

        if (ascend_api()->halMemGetAllocationGranularity) {
                int r = ASCEND_CALL(error, halMemGetAllocationGranularity, &properties,
                                    ASCEND_GRANULARITY_MINIMUM, &granularity);

                if (r < 0)
                        return r;
        }
        if (!is_power_of_two(granularity))
                return fail(error, -EIO,
                            "halMemGetAllocationGranularity gave %zu, which is not a power of two",
                            granularity);
        *ret = max_u64(granularity, ASCEND_HUGE_PAGE);
        return 0;
}

static int vmm_allocate(struct ascend_segment *segment, struct error *error) {
        struct ascend_properties properties = properties_of(segment->device);
        struct ascend_physical *physical = NULL;
        uint64_t size = segment->ticket.size;
        void *address = NULL;
        int r;

        r = ASCEND_CALL(error, halMemCreate, &physical, size, &properties, 0);
        if (r < 0)
                return r;
        segment->physical = physical;

        r = ASCEND_CALL(error, halMemAddressReserve, &address, size, 0, NULL, ASCEND_PAGE_HUGE);
        if (r < 0)
                return r;
        segment->reservation = address;

        r = ASCEND_CALL(error, halMemMap, address, size, 0, physical, 0);
        if (r < 0)
                return r;
        segment->address = address;
        return 0;
}

static int export_v1(struct ascend_segment *segment, struct error *error) {
        int r = ASCEND_CALL(error, halMemExportToShareableHandle, segment->physical,
                            ASCEND_HANDLE_LOCAL, 0, &segment->token);

        segment->ticket.token = segment->token;
        return r;
}

static int export_v2(struct ascend_segment *segment, struct error *error) {
        uint32_t type = segment->ticket.fabric ? ASCEND_HANDLE_FABRIC : ASCEND_HANDLE_LOCAL;
        int r;

        r = ASCEND_CALL(error, halMemExportToShareableHandleV2, segment->physical, type, 0,
                        &segment->ticket.shareable);
        if (r < 0)
                return r;
        return ASCEND_CALL(error, halMemTransShareableHandle, type, &segment->ticket.shareable,
                           &segment->server, &segment->token);
}

static int vmm_export(struct ascend_segment *segment, struct error *error) {
        const struct ascend_device *device = segment->device;
        struct ascend_attribute on = { .enable = ASCEND_ATTRIBUTE_ON };
        int r;

        r = device->route == ASCEND_ROUTE_VMM_V2 ? export_v2(segment, error)
                                                 : export_v1(segment, error);
        if (r < 0)
                return r;

        /* Importers leave the handle alone unless the id is where it is expected. */
        segment->ticket.has_logical_id =
                device->before_950 &&
                ascend_ticket_get_logical_id(&segment->ticket) == device->ids.logical;

        if (!device->no_whitelist)
                return 0;
        r = ascend_require(ASCEND_NEED_VMM_ATTRIBUTE, error);
        if (r < 0)
                return r;
        return ASCEND_CALL(error, halMemShareHandleSetAttribute, segment->token,
                           ASCEND_VMM_NO_WHITELIST, on);
}

/* A known process is added again, which takes no new entry: the driver may have dropped the old
 * one at an exec(). A full list refuses even that, but then the old one most likely stands. */
static int vmm_admit(struct ascend_segment *segment, const struct ascend_process *process,
                     struct ascend_ticket *ticket, struct error *error) {
        bool known = ascend_whitelist_contains(&segment->whitelist, process);
        int r, pid = process->pid;
        int32_t status;

        r = ascend_whitelist_reserve(&segment->whitelist, error);
        if (r < 0)
                return r;

        status = ascend_api()->halMemSetPidToShareableHandle(segment->token, &pid, 1);
        r = ascend_check("halMemSetPidToShareableHandle", status, error);
        if (ascend_whitelist_overflowed(&segment->whitelist, status))
                return known ? 0 : ascend_whitelist_fail_full(&segment->whitelist, error);
        if (r >= 0 && !known)
                ascend_whitelist_add(&segment->whitelist, process);
        return r;
}

static int vmm_free(struct ascend_segment *segment, struct error *error) {
        int r = 0;

        if (segment->address)
                ASCEND_CALL_ANYWAY(&r, error, halMemUnmap, segment->address);
        if (segment->reservation)
                ASCEND_CALL_ANYWAY(&r, error, halMemAddressFree, segment->reservation);
        if (segment->physical)
                ASCEND_CALL_ANYWAY(&r, error, halMemRelease, segment->physical);
        ascend_whitelist_deinit(&segment->whitelist);
        return r;
}

const struct ascend_exporter ascend_vmm_exporter = {
        .allocate = vmm_allocate,
        .export = vmm_export,
        .admit = vmm_admit,
        .free = vmm_free,
};
