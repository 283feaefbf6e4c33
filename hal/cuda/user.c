/* SPDX-License-Identifier: MIT */

/* The library's half: maps segments into a process that may have its own use for the cards. */

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "hal/cuda/region.h"
#include "hal/cuda/ticket.h"
#include "hal/cuda/work.h"
#include "hal/user.h"

static int cuda_resolve_local(unsigned local, char ret[HAL_IDENTITY_MAX], struct error *error) {
        struct cuda_card *card;
        int r = cuda_card_at(local, &card, error);

        if (r >= 0)
                text_copy(ret, HAL_IDENTITY_MAX, card->identity);
        return r;
}

static int request_decode(const struct hal_map_request *request, struct cuda_ticket *ticket,
                          struct error *error) {
        const struct hal_handle *handle = request->handle;
        bool is_fabric = handle->fd < 0;

        if (handle->size < CUDA_TICKET_LOCAL_SIZE || handle->size > HAL_HANDLE_MAX)
                return fail(error, -EINVAL, "a CUDA handle has %zu bytes, and this one %u",
                            CUDA_TICKET_LOCAL_SIZE, handle->size);
        memcpy(ticket, handle->bytes, min_u64(handle->size, sizeof(*ticket)));
        if (ticket->version > CUDA_TICKET_VERSION)
                return fail(
                        error, -EOPNOTSUPP,
                        "this CUDA handle (version %u) is from a newer shmd; update libshmclient",
                        ticket->version);
        if (ticket->version == 0 || (is_fabric && handle->size < sizeof(*ticket)) ||
            !is_power_of_two(ticket->granularity) || ticket->size == 0 ||
            ticket->size % ticket->granularity != 0 ||
            !memchr(ticket->home, '\0', sizeof(ticket->home)))
                return fail(error, -EINVAL, "this CUDA handle is malformed");

        if (request->size != ticket->size || request->remote != is_fabric)
                return fail(error, -EINVAL,
                            "this CUDA handle is for %" PRIu64 " bytes on %s server", ticket->size,
                            is_fabric ? "another" : "this");
        if (request->guard_size % ticket->granularity != 0)
                return fail(error, -EINVAL, "guards of %" PRIu64 " bytes are not possible",
                            request->guard_size);
        return 0;
}

/* By descriptor, the driver imports only memory of a card that the process can see, wherever it is
 * mapped. */
static int request_find_target(const struct hal_map_request *request,
                               const struct cuda_ticket *ticket, struct cuda_card **ret,
                               struct error *error) {
        struct cuda_card *home = NULL;
        int r, can_access;

        if (request->remote)
                return cuda_card_find(request->target_identity, request->target, ret, error);
        r = cuda_card_find(ticket->home, request->home, &home, error);
        if (r >= 0)
                r = cuda_card_find(request->target_identity, request->target, ret, error);
        if (r < 0)
                return r;
        if (*ret == home)
                return 0;

        r = CUDA_CALL(error, cuDeviceCanAccessPeer, &can_access, (*ret)->device, home->device);
        if (r >= 0 && !can_access)
                return fail(error, -EOPNOTSUPP,
                            "cuda:%u has no peer access to the memory of cuda:%u (see nvidia-smi "
                            "topo -p2p r); map it on its own card, and copy",
                            request->target, request->home);
        return r;
}

/* Gives @region its card, and enters @scope there. */
static int request_begin(const struct hal_map_request *request, struct cuda_ticket *ticket,
                         struct cuda_scope *scope, struct cuda_region *region,
                         struct error *error) {
        int r;

        r = request_decode(request, ticket, error);
        if (r >= 0)
                r = request_find_target(request, ticket, &region->card, error);
        if (r < 0)
                return r;
        region->segment = ticket->segment;
        return cuda_scope_enter(scope, region->card, error);
}

/* The descriptor stays the caller's. */
static int request_import(const struct hal_map_request *request, struct cuda_ticket *ticket,
                          struct cuda_region *region, struct error *error) {
        int r = CUDA_CALL(error, cuMemImportFromShareableHandle, &region->physical,
                          request->remote ? &ticket->fabric : (void *)(intptr_t)request->handle->fd,
                          request->remote ? CUDA_CU_MEM_HANDLE_TYPE_FABRIC
                                          : CUDA_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

        region->has_physical = r >= 0;
        if (r == -EACCES && request->remote)
                return fail(error, r,
                            "%s: this process needs the IMEX channel of the other server's keeper, "
                            "in /dev/nvidia-caps-imex-channels",
                            error->text);
        return r;
}

static int cuda_map(const struct hal_map_request *request, struct hal_mapping *ret,
                    struct error *error) {
        CLEANUP_FREE struct cuda_region *region = calloc(1, sizeof(*region));
        struct cuda_ticket ticket;
        struct error ignored;
        CUDA_SCOPE(scope);
        int r;

        if (!region)
                return fail_oom(error);
        region->size = request->size;
        r = request_begin(request, &ticket, &scope, region, error);
        if (r >= 0)
                r = request_import(request, &ticket, region, error);
        if (r < 0)
                return r;

        r = cuda_region_reserve(region, max_u64(ticket.granularity, request->alignment),
                                request->guard_size, error)
                    ?: cuda_region_map(region, request->writable, error);
        if (r < 0) {
                cuda_region_unmap(region, false, &ignored);
                return r;
        }

        *ret = (struct hal_mapping){ .address = (void *)(uintptr_t)region->address,
                                     .size = request->size,
                                     .guard_size = request->guard_size };
        ret->driver_data = TAKE(region);
        return 0;
}

/* The import comes first, so that a refused one leaves the old memory in place. */
static int cuda_remap(const struct hal_map_request *request, struct hal_mapping *mapping,
                      struct error *error) {
        struct cuda_region *region = mapping->driver_data, next = *region;
        struct cuda_ticket ticket;
        struct error ignored;
        CUDA_SCOPE(scope);
        int r;

        if (request->size != mapping->size || request->guard_size != mapping->guard_size)
                return fail(error, -EINVAL, "the segment does not fit the addresses to be reused");
        r = request_begin(request, &ticket, &scope, &next, error);
        if (r < 0)
                return r;
        /* A commit only changes the access. A failed remap would leave live tensors unmapped. */
        if (region->is_mapped && next.segment == region->segment && next.card == region->card)
                return cuda_region_allow(region, request->writable, error);
        r = request_import(request, &ticket, &next, error);
        if (r < 0)
                return r;

        r = cuda_region_unmap(region, true, error);
        *region = next;
        region->is_mapped = false;
        if (r >= 0)
                r = cuda_region_map(region, request->writable, error);
        if (r >= 0)
                return 0;
        cuda_region_unmap(region, true, &ignored);
        /* -EACCES would promise that nothing has changed. */
        return error->code = r == -EACCES ? -EIO : r;
}

static void cuda_unmap(struct hal_mapping *mapping) {
        struct error ignored;

        cuda_region_release(mapping->driver_data, true, &ignored);
}

static void cuda_release(struct hal_mapping *mapping) {
        CLEANUP_FREE struct cuda_region *region = TAKE(mapping->driver_data);
        struct error ignored;

        cuda_region_release(region, false, &ignored);
}

static int cuda_mapping_transfer(struct hal_mapping *mapping, const struct hal_transfer *transfer,
                                 struct error *error) {
        return cuda_region_transfer(mapping->driver_data, transfer, error);
}

static int cuda_alloc_pinned(struct hal_mapping *mapping, size_t size, void **ret,
                             struct error *error) {
        const struct cuda_region *region = mapping->driver_data;
        CUDA_SCOPE(scope);

        return cuda_scope_enter(&scope, region->card, error)
                       ?: CUDA_CALL(error, cuMemHostAlloc, ret, size, 0);
}

static void cuda_free_pinned(struct hal_mapping *mapping, void *address) {
        const struct cuda_region *region = mapping->driver_data;
        CUDA_SCOPE(scope);

        if (cuda_scope_enter(&scope, region->card, &(struct error){}) >= 0)
                cuda_api()->cuMemFreeHost(address);
}

static const struct hal_needs needs = {
        .load = cuda_load,
        .card_node = "/dev/nvidia",
        .control_nodes = (const char *const[]){ "/dev/nvidiactl", "/dev/nvidia-uvm", NULL },
        .missing_node_remedy = "run nvidia-smi and nvidia-modprobe -u -c 0 as root, or pass the "
                               "node into the container",
        .visible_cards = "CUDA_VISIBLE_DEVICES",
};

const struct hal_user hal_cuda_user = {
        .needs = &needs,
        .resolve_local = cuda_resolve_local,
        .finish = cuda_finish,
        .note_stream = cuda_note_stream,
        .map = cuda_map,
        .remap = cuda_remap,
        .unmap = cuda_unmap,
        .release = cuda_release,
        .transfer = cuda_mapping_transfer,
        .alloc_pinned = cuda_alloc_pinned,
        .free_pinned = cuda_free_pinned,
};
