/* SPDX-License-Identifier: MIT */
/* Virtual memory management. None of these calls is documented to need a context. */

#include <string.h>
#include <sys/mman.h>

#include "tests/sim/cuda/streams.h"

#define ADDRESS_SPACE (UINT64_C(1) << 47)
#define FABRIC_HANDLE_SIZE 64
#define FABRIC_ID_OFFSET 56 /* last, so that a handle that was cut short is of no use */

static int64_t card_of_properties(const CUmemAllocationProp *properties) {
        return properties ? card_of(properties->location.id) : NO_DEVICE;
}

static int64_t card_of_handle(CUmemGenericAllocationHandle handle) {
        return device_of(object_find(handle));
}

static int64_t card_of_address(CUdeviceptr address) {
        return device_of(object_at(sim_self()->id, address, true));
}

static CUresult check_properties(const CUmemAllocationProp *p) {
        if (!p || p->type != CU_MEM_ALLOCATION_TYPE_PINNED || p->win32HandleMetaData ||
            p->location.type != CU_MEM_LOCATION_TYPE_DEVICE || p->allocFlags.usage != 0)
                return CUDA_ERROR_INVALID_VALUE;
        for (size_t i = 0; i < sizeof(p->allocFlags.reserved); i++)
                if (p->allocFlags.reserved[i] != 0)
                        return CUDA_ERROR_INVALID_VALUE;
        if (card_of_properties(p) < 0)
                return CUDA_ERROR_INVALID_DEVICE;
        if (!supports(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
            p->allocFlags.compressionType != 0 ||
            (p->requestedHandleTypes & ~(driver.has_fabric ? CU_MEM_HANDLE_TYPE_FABRIC : 0U)) >
                    supports(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) ||
            p->allocFlags.gpuDirectRDMACapable >
                    supports(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED))
                return CUDA_ERROR_NOT_SUPPORTED;
        return 0;
}

/* The documentation leaves a wrong handle undefined. */
static struct object *handle_object(CUmemGenericAllocationHandle handle) {
        struct object *object = object_find(handle);

        if (!object || object->kind != HANDLE || !is_mine(object)) {
                violation(0, "bad-handle", "%#llx is not a live handle", handle);
                sim_die("%s: %#llx is not a live handle", current_call, handle);
        }
        return object;
}

static CUmemGenericAllocationHandle handle_new(const struct object *memory, uint32_t flags) {
        struct object handle = {
                .kind = HANDLE, .flags = flags, .device = memory->device, .memory = memory->id
        };

        return object_insert(handle)->id;
}

/* The one of @kind that is exactly this range, or NULL. */
static struct object *own_range(uint32_t kind, CUdeviceptr address, size_t size) {
        struct object *object = object_at(sim_self()->id, address, kind == MAPPING);

        return object && object->address == address && object->size == size ? object : NULL;
}

static bool has_mapping(CUdeviceptr address, size_t size) {
        LIST_FOREACH (object)
                if (object->kind == MAPPING && is_mine(object) &&
                    object->address < address + size && address < object->address + object->size)
                        return true;
        return false;
}

CUresult cuMemGetAllocationGranularity(size_t *ret, const CUmemAllocationProp *properties,
                                       unsigned option) {
        CALL(card_of_properties(properties));
        CUresult r = check_properties(properties);

        if (r != 0 || !ret || option > CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
                return r ?: CUDA_ERROR_INVALID_VALUE;
        *ret = driver.granularity;
        return 0;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *ret, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
        CALL(card_of_properties(properties));
        struct object memory = { .kind = MEMORY, .size = size };
        CUresult r = check_properties(properties) ?: streams_check_capture();

        if (r != 0 || !ret || flags != 0 || size == 0 || size % driver.granularity != 0)
                return r ?: CUDA_ERROR_INVALID_VALUE;
        memory.device = (uint32_t)card_of_properties(properties);
        if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
                memory.flags |= EXPORTABLE;
        if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC)
                memory.flags |= FABRIC;
        memory.number = driver.imex_channel;
        if (memory.flags & FABRIC && memory.number == 0)
                return CUDA_ERROR_NOT_PERMITTED;
        if (size > card_free_memory(memory.device))
                return CUDA_ERROR_OUT_OF_MEMORY;
        *ret = handle_new(object_insert(memory), 0);
        return 0;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
        CALL(card_of_handle(handle));

        object_erase(handle_object(handle));
        objects_collect();
        return 0;
}

CUresult cuMemExportToShareableHandle(void *ret, CUmemGenericAllocationHandle handle, unsigned type,
                                      unsigned long long flags) {
        CALL(card_of_handle(handle));
        const struct object *object = handle_object(handle);
        struct object *memory = object_find(object->memory);
        int fd;

        if (!ret || flags != 0 || (object->flags & IMPORTED))
                return CUDA_ERROR_INVALID_VALUE;
        if (type == CU_MEM_HANDLE_TYPE_FABRIC && memory->flags & FABRIC) {
                memset(ret, 0, FABRIC_HANDLE_SIZE);
                memcpy((char *)ret + FABRIC_ID_OFFSET, &memory->id, sizeof(memory->id));
                return 0;
        }
        if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || !(memory->flags & EXPORTABLE))
                return CUDA_ERROR_INVALID_VALUE;
        fd = memory_export(memory);
        if (fd < 0)
                return CUDA_ERROR_OPERATING_SYSTEM;
        *(int *)ret = fd;
        return 0;
}

/* @shareable points to a fabric handle, or is the descriptor itself, which stays the caller's. */
static const struct object *memory_of_shareable(void *shareable, unsigned type) {
        const struct object *memory;
        uint64_t id;

        if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
                return memory_of_descriptor((int)(intptr_t)shareable);
        if (type != CU_MEM_HANDLE_TYPE_FABRIC || !shareable)
                return NULL;
        memcpy(&id, (char *)shareable + FABRIC_ID_OFFSET, sizeof(id));
        memory = object_find(id);
        return memory && memory->kind == MEMORY && memory->flags & FABRIC ? memory : NULL;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *ret, void *shareable,
                                        unsigned type) {
        CALL(device_of(memory_of_shareable(shareable, type)));
        const struct object *memory = memory_of_shareable(shareable, type);

        if (!ret || !memory)
                return CUDA_ERROR_INVALID_VALUE;
        if (type == CU_MEM_HANDLE_TYPE_FABRIC && memory->number != driver.imex_channel)
                return CUDA_ERROR_NOT_PERMITTED;
        if (type != CU_MEM_HANDLE_TYPE_FABRIC && !is_visible(memory->device))
                return CUDA_ERROR_INVALID_DEVICE;
        *ret = handle_new(memory, IMPORTED);
        return 0;
}

/* As with the real driver, the CPU's own address space is taken too, and faults. The address is no
 * more aligned than was asked for. */
CUresult cuMemAddressReserve(CUdeviceptr *ret, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
        CALL(NO_DEVICE);
        struct object reservation = { .kind = RESERVATION, .size = size };
        uintptr_t start, end;

        if (!ret || flags != 0 || size == 0 || (size | hint) % page_size() != 0 ||
            (alignment != 0 && !is_power_of_two(alignment)))
                return CUDA_ERROR_INVALID_VALUE;
        if (size >= ADDRESS_SPACE || alignment >= ADDRESS_SPACE)
                return CUDA_ERROR_OUT_OF_MEMORY;

        alignment = max_u64(alignment ?: driver.granularity, page_size());
        start = (uintptr_t)mmap(NULL, size + 2 * alignment, PROT_NONE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == (uintptr_t)MAP_FAILED)
                return CUDA_ERROR_OUT_OF_MEMORY;
        reservation.address = align_up(start, alignment) | alignment;
        end = reservation.address + size;
        if (reservation.address > start)
                munmap((void *)start, reservation.address - start);
        munmap((void *)end, start + size + 2 * alignment - end);

        *ret = object_insert(reservation)->address;
        return 0;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
        CALL(NO_DEVICE);
        struct object *reservation = own_range(RESERVATION, address, size);

        if (!reservation)
                return violation(CUDA_ERROR_INVALID_VALUE, "unmapped", "that is no reservation");
        if (has_mapping(address, size))
                return violation(CUDA_ERROR_INVALID_VALUE, "order", "memory is still mapped there");
        munmap((void *)(uintptr_t)address, size);
        object_erase(reservation);
        return 0;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
        CALL(card_of_handle(handle));
        const struct object *memory = object_find(handle_object(handle)->memory);
        const struct object *reservation = object_at(sim_self()->id, address, false);

        if (flags != 0 || size == 0 || size > memory->size ||
            (address | size) % driver.granularity != 0 || !reservation ||
            !range_within(address - reservation->address, size, reservation->size) ||
            has_mapping(address, size))
                return CUDA_ERROR_INVALID_VALUE;
        if (offset != 0 || size != memory->size)
                return CUDA_ERROR_NOT_SUPPORTED;
        object_insert((struct object){ .kind = MAPPING,
                                       .device = memory->device,
                                       .address = address,
                                       .size = size,
                                       .memory = memory->id });
        return 0;
}

/* It does not wait for queued work. */
CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
        CALL(card_of_address(address));
        struct object *mapping = own_range(MAPPING, address, size);

        if (!mapping)
                return violation(CUDA_ERROR_INVALID_VALUE, "unmapped", "that is not one mapping");
        if (streams_use(address, size))
                violation(0, "unfinished", "queued work still needs the mapping");
        object_erase(mapping);
        objects_collect();
        return 0;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *accesses,
                        size_t n) {
        CALL(card_of_address(address));
        struct object *mapping = own_range(MAPPING, address, size);
        CUresult r = streams_check_capture();
        uint32_t flags;

        if (r != 0 || !mapping || !accesses || n == 0)
                return r ?: CUDA_ERROR_INVALID_VALUE;
        flags = mapping->flags;
        for (const CUmemAccessDesc *access = accesses; access < accesses + n; access++) {
                int64_t card = card_of(access->location.id);

                if (access->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
                    (access->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE &&
                     access->flags != CU_MEM_ACCESS_FLAGS_PROT_READ &&
                     access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE))
                        return CUDA_ERROR_INVALID_VALUE;
                if (card < 0 || !can_reach(card, mapping->device))
                        return CUDA_ERROR_INVALID_DEVICE;
                flags = (flags & ~(3U << ACCESS_SHIFT(card))) | access->flags << ACCESS_SHIFT(card);
        }
        mapping->flags = flags;
        return 0;
}
