/* SPDX-License-Identifier: MIT */

/* The library's half: maps segments into a process that may have its own use for the devices. */

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "hal/ascend/driver.h"
#include "hal/ascend/import.h"
#include "hal/user.h"

struct mapping {
        struct ascend_import *import; /* NULL once unmapped */
        void *reservation;            /* guards included; NULL on the legacy route */
        void *address;                /* NULL until mapped */
        struct ascend_ids target;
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
static int mapping_reserve(struct mapping *mapping, const struct hal_map_request *request,
                           struct error *error) {
        uint64_t span = request->size + 2 * request->guard_size;
        void *reservation = NULL;
        int r;

        r = ASCEND_CALL(error, halMemAddressReserve, &reservation, span, 0, NULL, ASCEND_PAGE_HUGE);
        if (r < 0)
                return fail(error, r, "cannot reserve %s of device addresses: %s", SIZE_TEXT(span),
                            error->text);
        mapping->reservation = reservation;
        return 0;
}

static int mapping_place(struct mapping *mapping, const struct hal_map_request *request,
                         struct error *error) {
        char *address = (char *)mapping->reservation + request->guard_size;
        int r;

        r = ASCEND_CALL(error, halMemMap, address, request->size, 0, mapping->import->physical, 0);
        if (r < 0)
                return r;
        mapping->address = address;
        return 0;
}

static int request_decode(const struct hal_map_request *request, struct ascend_ticket *ticket,
                          struct error *error) {
        int r = ascend_ticket_decode(request->handle, ticket, error);

        if (r < 0)
                return r;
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

static int request_import(const struct hal_map_request *request, struct ascend_ticket *ticket,
                          struct ascend_ids *ret_target, struct ascend_import **ret,
                          struct error *error) {
        int r;

        r = ascend_runtime_start(error);
        if (r < 0)
                return r;
        r = request_prepare(request, ticket, ret_target, error);
        if (r >= 0)
                r = ascend_import_get(ticket, ret_target, ret, error);
        if (r < 0)
                ascend_runtime_explain_fork(error);
        return r;
}

static int ascend_resolve_local(unsigned local, char ret[HAL_IDENTITY_MAX], struct error *error) {
        struct ascend_ids ids;
        int r;

        r = ascend_runtime_start(error);
        if (r >= 0)
                r = ascend_ids_from_user(local, &ids, error);
        if (r < 0)
                return r;
        snprintf(ret, HAL_IDENTITY_MAX, "%u", ids.physical);
        return 0;
}

static int ascend_finish(unsigned local, void *stream, struct error *error) {
        struct ascend_ids ids;

        return ascend_runtime_start(error) ?: ascend_ids_from_user(local, &ids, error)
                                           ?: ascend_device_finish(&ids, stream, error);
}

static int ascend_map(const struct hal_map_request *request, struct hal_mapping *ret,
                      struct error *error) {
        CLEANUP(mapping_freep) struct mapping *mapping = calloc(1, sizeof(*mapping));
        struct ascend_ticket ticket;
        int r;

        if (!mapping)
                return fail_oom(error);
        r = request_decode(request, &ticket, error);
        if (r >= 0)
                r = request_import(request, &ticket, &mapping->target, &mapping->import, error);
        if (r < 0)
                return r;

        if (ticket.route == ASCEND_ROUTE_LEGACY)
                mapping->address = (void *)(uintptr_t)mapping->import->address;
        else
                r = mapping_reserve(mapping, request, error)
                            ?: mapping_place(mapping, request, error);
        if (r < 0)
                return r;

        /* No route takes an alignment. Huge pages should make one needless. */
        if ((uintptr_t)mapping->address & (request->alignment - 1))
                return fail(error, -EOPNOTSUPP,
                            "the driver mapped the segment at %p, which is not aligned to %s",
                            mapping->address, SIZE_TEXT(request->alignment));

        *ret = (struct hal_mapping){ .address = mapping->address,
                                     .size = request->size,
                                     .guard_size = request->guard_size };
        ret->driver_data = TAKE(mapping);
        return 0;
}

/* The import comes first, so that a refused one leaves the old memory in place. */
static int ascend_remap(const struct hal_map_request *request, struct hal_mapping *old,
                        struct error *error) {
        struct mapping *mapping = old->driver_data;
        struct ascend_import *import;
        struct ascend_ticket ticket;
        int r;

        r = request_decode(request, &ticket, error);
        if (r < 0)
                return r;
        if (request->size != old->size || request->guard_size != old->guard_size)
                return fail(error, -EINVAL, "the segment does not fit the addresses to be reused");
        /* The keeper may have come back with another route. */
        if (!mapping->reservation || ticket.route == ASCEND_ROUTE_LEGACY)
                return fail(error, -EOPNOTSUPP,
                            "on the legacy route the driver places mappings, so addresses cannot "
                            "be reused");
        r = request_import(request, &ticket, &mapping->target, &import, error);
        if (r < 0)
                return r;

        mapping_unmap(mapping);
        mapping->import = import;
        r = mapping_place(mapping, request, error);
        if (r >= 0)
                return 0;
        mapping_unmap(mapping);
        /* -EACCES would promise that nothing has changed. */
        return error->code = r == -EACCES ? -EIO : r;
}

static void ascend_unmap(struct hal_mapping *mapping) {
        mapping_unmap(mapping->driver_data);
}

static void ascend_release(struct hal_mapping *mapping) {
        mapping_free(TAKE(mapping->driver_data));
}

static int ascend_mapping_transfer(struct hal_mapping *mapping, const struct hal_transfer *transfer,
                                   struct error *error) {
        return ascend_transfer(mapping->address, transfer, error);
}

static int ascend_mapping_alloc_pinned(struct hal_mapping *mapping, size_t size, void **ret,
                                       struct error *error) {
        const struct mapping *own = mapping->driver_data;

        return ascend_alloc_pinned(&own->target, size, ret, error);
}

static void ascend_mapping_free_pinned(struct hal_mapping *mapping, void *address) {
        const struct mapping *own = mapping->driver_data;

        ascend_free_pinned(&own->target, address);
}

static int load_libraries(struct error *error) {
        return ascend_load(NULL, error);
}

static const struct hal_needs needs = {
        .load = load_libraries,
        .card_node = "/dev/davinci",
        .control_nodes = (const char *const[]){ "/dev/davinci_manager", "/dev/hisi_hdc", NULL },
        .missing_node_remedy =
                "load the driver's kernel modules, or pass the node into the container",
        .open_access = "any process that can open the card (NoWhitelist=yes)",
        .address_space = 8 * 1024 * GIB,
        .keeper_on_host = true,
};

const struct hal_user hal_ascend_user = {
        .needs = &needs,
        .finish = ascend_finish,
        .resolve_local = ascend_resolve_local,
        .map = ascend_map,
        .remap = ascend_remap,
        .unmap = ascend_unmap,
        .release = ascend_release,
        .transfer = ascend_mapping_transfer,
        .alloc_pinned = ascend_mapping_alloc_pinned,
        .free_pinned = ascend_mapping_free_pinned,
};
