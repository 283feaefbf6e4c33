/* SPDX-License-Identifier: MIT */

/*
 * The keeper's half: opens the cards, and creates and exports their memory.
 *
 * A context takes hundreds of MiB of a card, so a card has one only while it has segments. Creating
 * them needs none, but clearing them and their canaries do.
 */

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/text.h"
#include "hal/cuda/monitor.h"
#include "hal/cuda/region.h"
#include "hal/cuda/slots.h"
#include "hal/cuda/ticket.h"

#define FABRIC_VERSION_MIN 12040 /* older drivers may not know the attribute */

enum {
        KEY_MPS,
};

static const struct hal_key keys[] = {
        [KEY_MPS] = { "MPS", HAL_KEY_BOOLEAN, .whole_kind = true },
};

struct device {
        struct cuda_card *card;
        unsigned number;
        uint64_t granularity;
        struct cuda_properties properties;
        struct cuda_monitor monitor;
        bool has_fabric;
};

struct segment {
        const struct device *device;
        struct cuda_region region;
        int fd; /* holds the memory too, as does every copy of it */
        bool holds_context, is_fabric;
        struct cuda_fabric_handle fabric;
};

/* An MPS server serves one user at a time, so the keeper would lock all others out for good. A
 * process that finds no pipes in this directory runs without MPS. */
static int cuda_set_environment(const struct hal_settings *settings, struct error *error) {
        if (hal_setting_is(settings, KEY_MPS, "yes"))
                return 0;
        return setenv("CUDA_MPS_PIPE_DIRECTORY", "/dev/null", 1) < 0 ? fail_oom(error) : 0;
}

/* Under MPS the one process that an exclusive card allows is the MPS server. */
static int check_compute_mode(const struct device *device, struct error *error) {
        int r, mode, has_mps;

        r = GET_ATTRIBUTE(device->card, COMPUTE_MODE, &mode, error);
        if (r < 0 || mode == CUDA_CU_COMPUTEMODE_DEFAULT)
                return r;
        if (mode == CUDA_CU_COMPUTEMODE_EXCLUSIVE_PROCESS &&
            GET_ATTRIBUTE(device->card, MPS_ENABLED, &has_mps, error) >= 0 && has_mps)
                return 0;
        return fail(error, -EBUSY,
                    "the compute mode of cuda:%u does not let the keeper and a client both use it; "
                    "run nvidia-smi -i %s -c DEFAULT, or set MPS=yes if MPS serves it and "
                    "restart the keeper",
                    device->number, device->card->identity);
}

static int device_choose_properties(struct device *device, struct error *error) {
        int r, has_vmm = 0, has_descriptors = 0, has_rdma = 0;
        const struct cuda_card *card = device->card;
        size_t granularity;

        r = GET_ATTRIBUTE(card, VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &has_vmm, error)
                    ?: GET_ATTRIBUTE(card, HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, &has_descriptors, error)
                    ?: GET_ATTRIBUTE(card, GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, &has_rdma, error);
        if (r < 0)
                return r;
        if (!has_vmm || !has_descriptors)
                return fail(error, -EOPNOTSUPP,
                            "cuda:%u cannot share memory: its driver does not support %s on it",
                            device->number,
                            has_vmm ? "exporting memory as a descriptor"
                                    : "virtual memory management");

        /* A network card can register cudaMalloc()'s memory, but ours only if that is asked for. */
        device->properties = (struct cuda_properties){
                .type = CUDA_CU_MEM_ALLOCATION_TYPE_PINNED,
                .handle_types = CUDA_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                .location_type = CUDA_CU_MEM_LOCATION_TYPE_DEVICE,
                .device = card->device,
                .rdma_capable = has_rdma != 0,
        };
        r = CUDA_CALL(error, cuMemGetAllocationGranularity, &granularity, &device->properties,
                      CUDA_CU_MEM_ALLOC_GRANULARITY_MINIMUM);
        if (r < 0)
                return r;
        if (!is_power_of_two(granularity))
                return fail(error, -EIO,
                            "cuMemGetAllocationGranularity gave %zu, which is not a power of two",
                            granularity);
        device->granularity = max_u64(granularity, page_size());
        return 0;
}

static int create_physical(const struct device *device, uint64_t size, bool fabric,
                           cuda_physical *ret, struct error *error) {
        struct cuda_properties properties = device->properties;

        if (fabric)
                properties.handle_types |= CUDA_CU_MEM_HANDLE_TYPE_FABRIC;
        return CUDA_CALL(error, cuMemCreate, ret, size, &properties, 0);
}

/* A card that supports fabric handles still refuses them to a process without an IMEX channel. */
static int device_try_fabric(struct device *device, int version, struct error *error) {
        cuda_physical physical;
        int r, supported = 0;

        if (version < FABRIC_VERSION_MIN)
                return 0;
        r = GET_ATTRIBUTE(device->card, HANDLE_TYPE_FABRIC_SUPPORTED, &supported, error);
        if (r < 0 || !supported)
                return r;
        r = create_physical(device, device->granularity, true, &physical, error);
        device->has_fabric = r >= 0 || r == -ENOMEM;
        return r < 0 ? 0 : CUDA_CALL(error, cuMemRelease, physical);
}

static int device_describe(struct device *device, struct hal_device_info *ret,
                           struct error *error) {
        struct hal_device_info info = {
                .granularity = device->granularity,
                .alignment = HAL_CARD_ALIGNMENT,
                .features = HAL_GUARDS_FAULT | HAL_KEEPS_ADDRESSES | HAL_MAPPINGS_PIN |
                            HAL_MAPS_READ_ONLY,
                .route = "vmm",
        };
        int r, version = 0, card = device->card->device;
        size_t total = 0;

        r = CUDA_CALL(error, cuDeviceGetName, info.model, sizeof(info.model) - 1, card)
                    ?: CUDA_CALL(error, cuDeviceTotalMem_v2, &total, card)
                    ?: CUDA_CALL(error, cuDriverGetVersion, &version) ?: device_try_fabric(device, version, error);
        if (r < 0)
                return r;

        if (device->has_fabric) {
                info.features |= HAL_FABRIC;
                /* The fabric has no ids for servers, so the card's UUID stands in. */
                info.server = strtoull(device->card->identity + strlen("GPU-"), NULL, 16);
        }
        info.total = total;
        text_sanitize(info.model);
        snprintf(info.driver, sizeof(info.driver), "%s (CUDA %d.%d)",
                 *device->monitor.release ? device->monitor.release : "unknown", version / 1000,
                 version % 1000 / 10);
        text_copy(info.node, sizeof(info.node), device->monitor.node);
        text_copy(info.identity, sizeof(info.identity), device->card->identity);
        *ret = info;
        return 0;
}

static int cuda_open(const struct hal_settings *settings, unsigned number, struct hal_device **ret,
                     struct hal_device_info *ret_info, struct error *error) {
        CLEANUP_FREE struct device *device = calloc(1, sizeof(*device));
        int r;

        if (!device)
                return fail_oom(error);
        device->card = cuda_slot(number)->card;
        device->number = number;
        cuda_monitor_open(&device->monitor, cuda_slot(number)->pci_address);
        /* Without NVML, each question for the free memory would make a context anew. */
        device->card->pins_context = !device->monitor.card;

        r = check_compute_mode(device, error) ?: device_choose_properties(device, error)
                                              ?: device_describe(device, ret_info, error);
        if (r < 0)
                return r;
        *ret = (struct hal_device *)TAKE(device);
        return 0;
}

static int cuda_get_free(struct hal_device *hal_device, uint64_t *ret, struct error *error) {
        const struct device *device = (struct device *)hal_device;
        size_t n_free = 0, total;
        CUDA_SCOPE(scope);
        int r;

        if (cuda_monitor_get_free(&device->monitor, ret))
                return 0;
        r = cuda_scope_enter(&scope, device->card, error)
                    ?: CUDA_CALL(error, cuMemGetInfo_v2, &n_free, &total);
        if (r >= 0)
                *ret = n_free;
        return r;
}

/* Nothing promises that new memory is clean, so it is cleared before it gets a descriptor. */
static int segment_build(struct segment *segment, struct error *error) {
        const struct device *device = segment->device;
        struct cuda_region *region = &segment->region;
        struct cuda_context *context;
        CUDA_SCOPE(scope);
        int r, fd = -1;

        if (TEMP_FAILURE_RETRY(getrandom(&region->segment, sizeof(region->segment), 0)) < 0)
                return fail_errno(error, "the kernel gives no random numbers: %m");
        r = CUDA_CALL(error, cuDevicePrimaryCtxRetain, &context, device->card->device);
        segment->holds_context = r >= 0;
        if (r >= 0)
                r = cuda_scope_enter(&scope, device->card, error)
                            ?: create_physical(device, region->size, segment->is_fabric,
                                               &region->physical, error);
        if (r < 0)
                return r;
        region->has_physical = true;

        r = cuda_region_reserve(region, device->granularity, 0, error);
        if (r >= 0)
                r = cuda_region_map(region, true, error);
        if (r >= 0)
                r = cuda_region_transfer(region, HAL_TRANSFER(HAL_CLEAR, 0, region->size, NULL),
                                         error);
        if (r >= 0 && segment->is_fabric)
                r = CUDA_CALL(error, cuMemExportToShareableHandle, &segment->fabric,
                              region->physical, CUDA_CU_MEM_HANDLE_TYPE_FABRIC, 0);
        if (r >= 0)
                r = CUDA_CALL(error, cuMemExportToShareableHandle, &fd, region->physical,
                              CUDA_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        if (r < 0)
                return r;
        segment->fd = fd;
        if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
                return fail_errno(error, "the driver exported no usable descriptor: %m");
        return 0;
}

/* Whoever still maps the memory keeps it, in use or not. */
static int cuda_destroy(struct hal_segment *hal_segment, bool in_use, struct error *error) {
        CLEANUP_FREE struct segment *segment = (struct segment *)hal_segment;
        struct cuda_region *region = &segment->region;
        int r;

        closep(&segment->fd);
        r = region->has_physical ? cuda_region_release(region, false, error) : 0;
        if (segment->holds_context)
                CUDA_CALL_ANYWAY(&r, error, cuDevicePrimaryCtxRelease_v2, region->card->device);
        return r;
}

static int fail_fabric(const struct device *device, struct error *error) {
        return fail(error, -EOPNOTSUPP,
                    "cuda:%u cannot share this across servers, which takes an IMEX channel for the "
                    "keeper and a heap with Fabric=yes",
                    device->number);
}

static int cuda_create(struct hal_device *hal_device, uint64_t size, bool fabric,
                       struct hal_segment **ret, struct error *error) {
        const struct device *device = (struct device *)hal_device;
        struct segment *segment;
        struct error ignored;
        int r;

        if (fabric && !device->has_fabric)
                return fail_fabric(device, error);
        segment = malloc(sizeof(*segment));
        if (!segment)
                return fail_oom(error);
        *segment = (struct segment){ .device = device,
                                     .region = { .card = device->card, .size = size },
                                     .fd = -1,
                                     .is_fabric = fabric };

        r = segment_build(segment, error);
        if (r < 0) {
                cuda_destroy((struct hal_segment *)segment, false, &ignored);
                return fail(error, r, "cannot allocate %s on cuda:%u: %s", SIZE_TEXT(size),
                            device->number, error->text);
        }
        *ret = (struct hal_segment *)segment;
        return 0;
}

/* Makes no call into the driver, so it never waits behind one. */
static int cuda_share(struct hal_segment *hal_segment, const struct hal_peer *peer,
                      struct hal_handle *ret, struct error *error) {
        const struct segment *segment = (struct segment *)hal_segment;
        struct cuda_ticket ticket = { .version = CUDA_TICKET_VERSION,
                                      .size = segment->region.size,
                                      .granularity = segment->device->granularity,
                                      .segment = segment->region.segment,
                                      .fabric = segment->fabric };

        if (!peer && !segment->is_fabric)
                return fail_fabric(segment->device, error);
        text_copy(ticket.home, sizeof(ticket.home), segment->device->card->identity);
        *ret = (struct hal_handle){ .fd = -1,
                                    .size = peer ? CUDA_TICKET_LOCAL_SIZE : sizeof(ticket) };
        memcpy(ret->bytes, &ticket, ret->size);
        if (!peer)
                return 0;
        ret->fd = fcntl(segment->fd, F_DUPFD_CLOEXEC, 3);
        if (ret->fd < 0)
                return fail_errno(error, "the keeper cannot copy a segment's descriptor: %m");
        return 0;
}

static int cuda_segment_transfer(struct hal_segment *segment, const struct hal_transfer *transfer,
                                 struct error *error) {
        return cuda_region_transfer(&((struct segment *)segment)->region, transfer, error);
}

static int cuda_alloc_pinned(struct hal_device *device, size_t size, void **ret,
                             struct error *error) {
        CUDA_SCOPE(scope);

        return cuda_scope_enter(&scope, ((struct device *)device)->card, error)
                       ?: CUDA_CALL(error, cuMemHostAlloc, ret, size, 0);
}

static void cuda_free_pinned(struct hal_device *device, void *address) {
        CUDA_SCOPE(scope);

        if (cuda_scope_enter(&scope, ((struct device *)device)->card, &(struct error){}) >= 0)
                cuda_api()->cuMemFreeHost(address);
}

/* The last two ruin the context for as long as the process lives. */
static const int64_t fatal_statuses[] = { CUDA_STATUS_NO_DEVICE, CUDA_STATUS_ECC_UNCORRECTABLE,
                                          CUDA_STATUS_ILLEGAL_ADDRESS, CUDA_STATUS_LAUNCH_FAILED,
                                          0 };

const struct hal_owner hal_cuda_owner = {
        .keys = keys,
        .n_keys = ARRAY_SIZE(keys),
        .fatal_statuses = fatal_statuses,
        .set_environment = cuda_set_environment,
        .count = cuda_count,
        .enumerate = cuda_enumerate,
        .identify = cuda_identify,
        .open = cuda_open,
        .confine = cuda_confine,
        .get_free = cuda_get_free,
        .create = cuda_create,
        .share = cuda_share,
        .destroy = cuda_destroy,
        .transfer = cuda_segment_transfer,
        .alloc_pinned = cuda_alloc_pinned,
        .free_pinned = cuda_free_pinned,
};
