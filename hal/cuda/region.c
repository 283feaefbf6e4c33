/* SPDX-License-Identifier: MIT */

/* Reserves, maps and unmaps a card's memory, and copies to and from it. */

#include "hal/cuda/region.h"
#include "base/text.h"

int cuda_region_reserve(struct cuda_region *region, uint64_t alignment, uint64_t guard_size,
                        struct error *error) {
        uint64_t before = align_up(guard_size, alignment);
        uint64_t span = add_saturating(add_saturating(before, region->size), guard_size);
        cuda_address reservation;
        int r;

        r = CUDA_CALL(error, cuMemAddressReserve, &reservation, span, alignment, 0, 0);
        if (r < 0)
                return fail(error, r, "cannot reserve %s of device addresses: %s", SIZE_TEXT(span),
                            error->text);
        region->reservation = reservation;
        region->span = span;
        region->address = reservation + before;
        return 0;
}

int cuda_region_allow(const struct cuda_region *region, bool writable, struct error *error) {
        struct cuda_access access = {
                .location_type = CUDA_CU_MEM_LOCATION_TYPE_DEVICE,
                .device = region->card->device,
                .flags = writable ? CUDA_CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                  : CUDA_CU_MEM_ACCESS_FLAGS_PROT_READ,
        };

        return CUDA_CALL(error, cuMemSetAccess, region->address, region->size, &access, 1);
}

int cuda_region_map(struct cuda_region *region, bool writable, struct error *error) {
        int r;

        r = CUDA_CALL(error, cuMemMap, region->address, region->size, 0, region->physical, 0);
        if (r < 0)
                return r;
        region->is_mapped = true;
        return cuda_region_allow(region, writable, error);
}

int cuda_region_unmap(struct cuda_region *region, bool keep_addresses, struct error *error) {
        int r = 0;

        if (region->is_mapped)
                CUDA_CALL_ANYWAY(&r, error, cuMemUnmap, region->address, region->size);
        if (region->has_physical)
                CUDA_CALL_ANYWAY(&r, error, cuMemRelease, region->physical);
        region->is_mapped = region->has_physical = false;

        if (region->reservation != 0 && !keep_addresses) {
                CUDA_CALL_ANYWAY(&r, error, cuMemAddressFree, region->reservation, region->span);
                region->reservation = 0;
        }
        return r;
}

int cuda_region_release(struct cuda_region *region, bool keep_addresses, struct error *error) {
        CUDA_SCOPE(scope);

        /* The calls are documented to need no context, so they are worth making without one. */
        cuda_scope_enter(&scope, region->card, error);
        return cuda_region_unmap(region, keep_addresses, error);
}

/* The default stream would wait for the application's kernels, and in the keeper would make a small
 * clear wait for a large one. */
int cuda_region_transfer(const struct cuda_region *region, const struct hal_transfer *transfer,
                         struct error *error) {
        cuda_address address = region->address + transfer->offset;
        size_t size = transfer->size;
        struct cuda_stream *stream;
        CUDA_SCOPE(scope);
        int r;

        r = cuda_scope_enter(&scope, region->card, error);
        if (r >= 0)
                r = CUDA_CALL(error, cuStreamCreate, &stream, CUDA_CU_STREAM_NON_BLOCKING);
        if (r < 0)
                return r;

        if (transfer->direction == HAL_READ)
                r = CUDA_CALL(error, cuMemcpyDtoHAsync_v2, transfer->data, address, size, stream);
        else if (transfer->direction == HAL_WRITE)
                r = CUDA_CALL(error, cuMemcpyHtoDAsync_v2, address, transfer->data, size, stream);
        else
                r = CUDA_CALL(error, cuMemsetD8Async, address, 0, size, stream);
        if (r >= 0)
                r = CUDA_CALL(error, cuStreamSynchronize, stream);
        cuda_api()->cuStreamDestroy_v2(stream);
        return r;
}
