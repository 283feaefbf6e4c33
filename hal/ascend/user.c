/* SPDX-License-Identifier: MIT */

/* The library's half: maps segments into a process that may have its own use for the devices. */

#include <inttypes.h>

#include "base/text.h"
#include "hal/ascend/driver.h"
#include "hal/ascend/import.h"
#include "hal/user.h"

struct mapping {
        struct ascend_import *import; /* NULL once unmapped */
        void *reservation;            /* guards included; NULL on the legacy route */
        void *address;                /* NULL until mapped */
};

static void mapping_unmap(struct mapping *mapping) {
        if (mapping->address && mapping->reservation)
                ascend_api()->halMemUnmap(mapping->address);
        mapping->address = NULL;
        if (mapping->import)
                ascend_import_put(TAKE(mapping->import));
}

static void mapping_free(struct mapping *mapping) {
        mapping_unmap(mapping);
        if (mapping->reservation)
                ascend_api()->halMemAddressFree(mapping->reservation);
        free(mapping);
}

DEFINE_CLEANUP(struct mapping *, mapping_free)

/* A reservation must not mix devices or kinds of handle, so each mapping has its own. The guards
 * are the parts of it that stay unmapped. */
static int mapping_place(struct mapping *mapping, const struct hal_map_request *request,
                         struct error *error) {
        uint64_t span = request->size + 2 * request->guard_size;
        void *reservation = mapping->reservation;
        char *address;
        int r;

        r = reservation ? 0 : ASCEND_CALL(error, halMemAddressReserve, &reservation, span, 0, NULL, ASCEND_PAGE_HUGE);
        if (r < 0)
                return fail(error, r, "cannot reserve %s of device addresses: %s", SIZE_TEXT(span),
                            error->text);
        mapping->reservation = reservation;

        address = (char *)reservation + request->guard_size;
        r = ASCEND_CALL(error, halMemMap, address, request->size, 0, mapping->import->physical, 0);
        if (r < 0)
                return r;
        mapping->address = address;
        return 0;
}

static int request_check(const struct hal_map_request *request, const struct ascend_ticket *ticket,
                         struct error *error) {
        if (request->size != ticket->size)
                return fail(error, -EINVAL,
                            "this Ascend handle is for %" PRIu64 " bytes, not %" PRIu64,
                            ticket->size, request->size);
        if (request->remote && !ticket->fabric)
                return fail(error, -EINVAL, "this Ascend handle was not made for other servers");
        if (request->guard_size > 0 && ticket->route == ASCEND_ROUTE_LEGACY)
                return fail(error, -EOPNOTSUPP,
                            "on the legacy route the driver places mappings, without guards");
        if (request->guard_size % ASCEND_HUGE_PAGE != 0 ||
            request->guard_size > (UINT64_MAX - request->size) / 2)
                return fail(error, -EINVAL, "guards of %" PRIu64 " bytes are not possible",
                            request->guard_size);
        return 0;
}

/* Opens the devices, and puts @ticket in this process's terms. */
static int request_prepare(const struct hal_map_request *request, struct ascend_ticket *ticket,
                           struct ascend_ids *ret_target, struct error *error) {
        struct ascend_ids home;
        int r;

        r = ascend_require(ascend_route_needs(ticket->route), error);
        if (r < 0)
                return r;
        r = ascend_ids_from_physical(request->target, ret_target, error);
        if (r < 0)
                return r;
        if (request->remote)
                return ascend_device_open(ret_target, error);

        if (request->home == request->target) {
                home = *ret_target;
                r = ascend_device_open(ret_target, error);
        } else {
                r = ascend_ids_from_physical(request->home, &home, error);
                if (r >= 0)
                        r = ascend_device_connect(ret_target, &home, error);
        }
        if (r >= 0 && ticket->has_logical_id)
                ascend_ticket_set_logical_id(ticket, home.logical);
        return r;
}

static int mapping_attach(struct mapping *mapping, const struct hal_map_request *request,
                       struct ascend_ticket *ticket, struct error *error) {
        struct ascend_ids target;
        int r;

        r = request_prepare(request, ticket, &target, error);
        if (r < 0)
                return r;
        r = ascend_import_get(ticket, &target, &mapping->import, error);
        if (r < 0)
                return r;

        if (ticket->route == ASCEND_ROUTE_LEGACY)
                mapping->address = (void *)(uintptr_t)mapping->import->address;
        else
                r = mapping_place(mapping, request, error);
        if (r < 0)
                return r;

        /* No route takes an alignment. Huge pages should make one needless. */
        if ((uintptr_t)mapping->address & (request->alignment - 1))
                return fail(error, -EOPNOTSUPP,
                            "the driver mapped the segment at %p, which is not aligned to %s",
                            mapping->address, SIZE_TEXT(request->alignment));
        return 0;
}

static int ascend_resolve_local(unsigned local, unsigned *ret, struct error *error) {
        struct ascend_ids ids;
        int r;

        r = ascend_runtime_start(error);
        if (r < 0)
                return r;
        r = ascend_ids_from_user(local, &ids, error);
        if (r < 0)
                return r;
        *ret = ids.physical;
        return 0;
}

static int ascend_remap(const struct hal_map_request *request, struct hal_mapping *ret, struct error *error) {
        struct mapping *mapping = ret->driver_data;
        struct ascend_ticket ticket;
        int r;

        r = ascend_ticket_decode(request->handle, &ticket, error);
        if (r < 0)
                return r;
        r = request_check(request, &ticket, error);
        if (r < 0)
                return r;
        r = ascend_runtime_start(error);
        if (r < 0)
                return r;

        mapping_unmap(mapping);
        r = mapping_attach(mapping, request, &ticket, error);
        if (r < 0) {
                ascend_runtime_suspect_fork(error);
                return r;
        }
        ret->address = mapping->address;
        return 0;
}

static int ascend_map(const struct hal_map_request *request, struct hal_mapping *ret, struct error *error) {
        CLEANUP(mapping_freep) struct mapping *mapping = calloc(1, sizeof(*mapping));
        struct hal_mapping result = { .size = request->size, .guard_size = request->guard_size, .driver_data = mapping };
        int r = mapping ? ascend_remap(request, &result, error) : fail_oom(error);

        if (r < 0)
                return r;
        result.driver_data = TAKE(mapping);
        *ret = result;
        return 0;
}

static void ascend_unmap(struct hal_mapping *mapping) {
        mapping_unmap(mapping->driver_data);
}

static void ascend_release(struct hal_mapping *mapping) {
        mapping_free(TAKE(mapping->driver_data));
}

static int ascend_mapping_clear(struct hal_mapping *mapping, uint64_t offset, uint64_t size,
                                struct error *error) {
        return ascend_clear((char *)mapping->address + offset, size, error);
}

static int ascend_mapping_read(struct hal_mapping *mapping, uint64_t offset, void *data,
                               size_t size, struct error *error) {
        return ascend_copy(data, (char *)mapping->address + offset, size, error);
}

static int ascend_mapping_write(struct hal_mapping *mapping, uint64_t offset, const void *data,
                                size_t size, struct error *error) {
        return ascend_copy((char *)mapping->address + offset, data, size, error);
}

const struct hal_user hal_ascend_user = {
        .resolve_local = ascend_resolve_local,
        .map = ascend_map,
.remap = ascend_remap,
        .unmap = ascend_unmap,
        .release = ascend_release,
        .clear = ascend_mapping_clear,
        .read = ascend_mapping_read,
        .write = ascend_mapping_write,
};
