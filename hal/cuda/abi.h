/* SPDX-License-Identifier: MIT */

/*
 * The parts of libcuda.so.1 and libnvidia-ml.so.1 that shmd calls, so that no toolkit is needed to
 * build. tests/cuda/abi.sh compares all of it with NVIDIA's headers. Their enums are unsigned and
 * 32 bits wide.
 */

#pragma once

#include "base/util.h"

/* X(NVIDIA's name, value) */
#define CUDA_CONSTANTS(X)                                                       \
        X(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 20)                                 \
        X(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 33)                                   \
        X(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 34)                                \
        X(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 50)                                \
        X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102)         \
        X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103) \
        X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110)     \
        X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 128)                \
        X(CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 133)                                 \
        X(CU_COMPUTEMODE_DEFAULT, 0)                                            \
        X(CU_COMPUTEMODE_EXCLUSIVE_PROCESS, 3)                                  \
        X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                     \
        X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                          \
        X(CU_MEM_HANDLE_TYPE_FABRIC, 8)                                         \
        X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                       \
        X(CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)                                  \
        X(CU_MEM_ACCESS_FLAGS_PROT_READ, 1)                                     \
        X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                \
        X(CU_STREAM_NON_BLOCKING, 1)                                            \
        X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                     \
        X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)

/* X(NVIDIA's name after CUDA_ERROR_, value, errno, what a person should know). A refused argument
 * is EIO, as the arguments are ours and not the user's. */
#define CUDA_STATUSES(X)                                                                           \
        X(INVALID_VALUE, 1, EIO, "")                                                               \
        X(OUT_OF_MEMORY, 2, ENOMEM, "")                                                            \
        X(NOT_INITIALIZED, 3, EIO, "")                                                             \
        X(DEINITIALIZED, 4, EIO, "the process is exiting")                                         \
        X(STUB_LIBRARY, 34, ENODEV,                                                                \
          "this is the toolkit's stub, not the driver; take its folder out of LD_LIBRARY_PATH")    \
        X(DEVICE_UNAVAILABLE, 46, EBUSY, "see the card's compute mode in nvidia-smi")              \
        X(NO_DEVICE, 100, ENODEV, "")                                                              \
        X(INVALID_DEVICE, 101, ENODEV, "")                                                         \
        X(INVALID_CONTEXT, 201, EIO, "")                                                           \
        X(ECC_UNCORRECTABLE, 214, EIO, "the card's memory is faulty; see nvidia-smi")              \
        X(OPERATING_SYSTEM, 304, EIO, "the process may be out of descriptors, or in a sandbox")    \
        X(INVALID_HANDLE, 400, EIO, "")                                                            \
        X(ILLEGAL_ADDRESS, 700, EIO,                                                               \
          "a kernel of this process has faulted, as on a guard, and CUDA stays unusable in it")    \
        X(CONTEXT_IS_DESTROYED, 709, EIO, "")                                                      \
        X(LAUNCH_FAILED, 719, EIO, "a kernel of this process has failed, and CUDA stays unusable") \
        X(NOT_PERMITTED, 800, EACCES, "")                                                          \
        X(NOT_SUPPORTED, 801, EOPNOTSUPP, "")                                                      \
        X(SYSTEM_NOT_READY, 802, ENODEV, "start nvidia-fabricmanager first")                       \
        X(SYSTEM_DRIVER_MISMATCH, 803, ENODEV,                                                     \
          "libcuda.so.1 and the kernel module are of different releases; reboot, or reload it")    \
        X(STREAM_CAPTURE_UNSUPPORTED, 900, EAGAIN, "a graph is being captured")                    \
        X(STREAM_CAPTURE_IMPLICIT, 906, EAGAIN, "a graph is being captured")                       \
        X(UNKNOWN, 999, EIO, "")

#define CUDA_DECLARE_CONSTANT(name, value) CUDA_##name = (value),
#define CUDA_DECLARE_STATUS(name, value, errno_value, advice) CUDA_STATUS_##name = (value),
enum {
        CUDA_CONSTANTS(CUDA_DECLARE_CONSTANT) CUDA_STATUSES(CUDA_DECLARE_STATUS)
};

typedef unsigned long long cuda_address;  /* CUdeviceptr */
typedef unsigned long long cuda_physical; /* CUmemGenericAllocationHandle */

struct cuda_context;
struct cuda_stream;

/* CUuuid */
struct cuda_uuid {
        uint8_t bytes[16];
};

/* CUmemFabricHandle */
struct cuda_fabric_handle {
        uint8_t bytes[64];
};

/* CUmemAllocationProp */
struct cuda_properties {
        uint32_t type;
        uint32_t handle_types;
        uint32_t location_type;
        int32_t device;
        void *windows_only;
        uint8_t compression;
        uint8_t rdma_capable;
        uint16_t usage;
        uint8_t reserved[4];
};

/* CUmemAccessDesc */
struct cuda_access {
        uint32_t location_type;
        int32_t device;
        uint32_t flags;
};

/* X(symbol, parameters...). Each returns a status. The newest, cuDeviceGetUuid_v2, is from 11.4. */
/* clang-format off */
#define CUDA_FUNCTIONS(X)                                                                          \
        X(cuInit, unsigned flags)                                                                  \
        X(cuDriverGetVersion, int *ret)                                                            \
        X(cuDeviceGetCount, int *ret)                                                              \
        X(cuDeviceGet, int *ret, int ordinal)                                                      \
        X(cuDeviceGetUuid_v2, struct cuda_uuid *ret, int device)                                   \
        X(cuDeviceGetName, char *ret, int size, int device)                                        \
        X(cuDeviceGetAttribute, int *ret, uint32_t attribute, int device)                          \
        X(cuDeviceTotalMem_v2, size_t *ret, int device)                                            \
        X(cuDeviceCanAccessPeer, int *ret, int device, int peer)                                   \
                                                                                                   \
        X(cuDevicePrimaryCtxRetain, struct cuda_context **ret, int device)                         \
        X(cuDevicePrimaryCtxRelease_v2, int device)                                                \
        X(cuCtxPushCurrent_v2, struct cuda_context *context)                                       \
        X(cuCtxPopCurrent_v2, struct cuda_context **ret)                                           \
        X(cuCtxSynchronize, void)                                                                  \
        X(cuThreadExchangeStreamCaptureMode, uint32_t *mode)                                       \
                                                                                                   \
        X(cuMemGetInfo_v2, size_t *ret_free, size_t *ret_total)                                    \
        X(cuMemGetAllocationGranularity, size_t *ret, const struct cuda_properties *properties,    \
          uint32_t option)                                                                         \
        X(cuMemCreate, cuda_physical *ret, size_t size, const struct cuda_properties *properties,  \
          unsigned long long flags)                                                                \
        X(cuMemRelease, cuda_physical physical)                                                    \
        X(cuMemExportToShareableHandle, void *ret, cuda_physical physical, uint32_t type,          \
          unsigned long long flags)                                                                \
        X(cuMemImportFromShareableHandle, cuda_physical *ret, void *shareable, uint32_t type)      \
        X(cuMemAddressReserve, cuda_address *ret, size_t size, size_t alignment,                   \
          cuda_address hint, unsigned long long flags)                                             \
        X(cuMemAddressFree, cuda_address address, size_t size)                                     \
        X(cuMemMap, cuda_address address, size_t size, size_t offset, cuda_physical physical,      \
          unsigned long long flags)                                                                \
        X(cuMemUnmap, cuda_address address, size_t size)                                           \
        X(cuMemSetAccess, cuda_address address, size_t size, const struct cuda_access *accesses,   \
          size_t n)                                                                                \
                                                                                                   \
        X(cuMemHostAlloc, void **ret, size_t size, unsigned flags)                                 \
        X(cuMemFreeHost, void *address)                                                            \
        X(cuStreamCreate, struct cuda_stream **ret, unsigned flags)                                \
        X(cuStreamSynchronize, struct cuda_stream *stream)                                         \
        X(cuStreamIsCapturing, struct cuda_stream *stream, uint32_t *ret)                          \
        X(cuStreamDestroy_v2, struct cuda_stream *stream)                                          \
        X(cuMemsetD8Async, cuda_address to, unsigned char value, size_t size,                      \
          struct cuda_stream *stream)                                                              \
        X(cuMemcpyHtoDAsync_v2, cuda_address to, const void *from, size_t size,                    \
          struct cuda_stream *stream)                                                              \
        X(cuMemcpyDtoHAsync_v2, void *to, cuda_address from, size_t size,                          \
          struct cuda_stream *stream)
/* clang-format on */

struct nvml_card;

/* nvmlMemory_t */
struct nvml_memory {
        unsigned long long total, free, used;
};

/* clang-format off */
/* As CUDA_STATUSES, of NVML_ERROR_*. */
#define NVML_STATUSES(X)                                                                           \
        X(NO_PERMISSION, 4, ENODEV, "check the keeper's access to /dev/nvidia*")                   \
        X(NOT_FOUND, 6, ENODEV, "its slot is empty")                                               \
        X(GPU_IS_LOST, 15, ENODEV, "the card has fallen off the bus")

#define NVML_FUNCTIONS(X)                                                                          \
        X(nvmlInit_v2, void)                                                                       \
        X(nvmlSystemGetDriverVersion, char *ret, unsigned size)                                    \
        X(nvmlDeviceGetCount_v2, unsigned *ret)                                                    \
        X(nvmlDeviceGetHandleByIndex_v2, unsigned index, struct nvml_card **ret)                   \
        X(nvmlDeviceGetHandleByPciBusId_v2, const char *address, struct nvml_card **ret)           \
        X(nvmlDeviceGetUUID, struct nvml_card *card, char *ret, unsigned size)                     \
        X(nvmlDeviceGetMinorNumber, struct nvml_card *card, unsigned *ret)                         \
        X(nvmlDeviceGetMemoryInfo, struct nvml_card *card, struct nvml_memory *ret)
/* clang-format on */

#define CUDA_DECLARE_FUNCTION(name, ...) uint32_t (*(name))(__VA_ARGS__);

struct cuda_api {
        CUDA_FUNCTIONS(CUDA_DECLARE_FUNCTION)
};

struct nvml_api {
        NVML_FUNCTIONS(CUDA_DECLARE_FUNCTION)
};
