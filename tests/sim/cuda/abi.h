/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * NVIDIA's binary interface, under NVIDIA's names. Declared apart from the product's, so that they
 * check each other. tests/cuda/abi.sh compares it with the real headers, which then supply the
 * types.
 */

#include <stddef.h>

#define SIM_CONSTANTS(X)                                                        \
        X(CUDA_ERROR_INVALID_VALUE, 1)                                          \
        X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                          \
        X(CUDA_ERROR_NOT_INITIALIZED, 3)                                        \
        X(CUDA_ERROR_DEVICE_UNAVAILABLE, 46)                                    \
        X(CUDA_ERROR_NO_DEVICE, 100)                                            \
        X(CUDA_ERROR_INVALID_DEVICE, 101)                                       \
        X(CUDA_ERROR_INVALID_CONTEXT, 201)                                      \
        X(CUDA_ERROR_OPERATING_SYSTEM, 304)                                     \
        X(CUDA_ERROR_INVALID_HANDLE, 400)                                       \
        X(CUDA_ERROR_ILLEGAL_STATE, 401)                                        \
        X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                      \
        X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                                 \
        X(CUDA_ERROR_NOT_PERMITTED, 800)                                        \
        X(CUDA_ERROR_NOT_SUPPORTED, 801)                                        \
        X(CUDA_ERROR_MPS_SERVER_NOT_READY, 807)                                 \
        X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)                           \
        X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)                           \
        X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                              \
        X(CUDA_ERROR_UNKNOWN, 999)                                              \
        X(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 20)                                 \
        X(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 33)                                   \
        X(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 34)                                \
        X(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 50)                                \
        X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102)         \
        X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103) \
        X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110)     \
        X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 128)                \
        X(CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 133)                                 \
        X(CU_COMPUTEMODE_PROHIBITED, 2)                                         \
        X(CU_COMPUTEMODE_EXCLUSIVE_PROCESS, 3)                                  \
        X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                     \
        X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                          \
        X(CU_MEM_HANDLE_TYPE_FABRIC, 8)                                         \
        X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                       \
        X(CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, 1)                              \
        X(CU_MEM_ACCESS_FLAGS_PROT_NONE, 0)                                     \
        X(CU_MEM_ACCESS_FLAGS_PROT_READ, 1)                                     \
        X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                \
        X(CU_STREAM_NON_BLOCKING, 1)                                            \
        X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                     \
        X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                   \
        X(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)                              \
        X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                                     \
        X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)

#define SIM_NVML_CONSTANTS(X)             \
        X(NVML_ERROR_UNINITIALIZED, 1)    \
        X(NVML_ERROR_INVALID_ARGUMENT, 2) \
        X(NVML_ERROR_NOT_FOUND, 6)        \
        X(NVML_ERROR_INSUFFICIENT_SIZE, 7)

struct sim_uuid {
        char bytes[16];
};

struct sim_location {
        unsigned type;
        int id;
};

struct sim_properties {
        unsigned type;
        unsigned requestedHandleTypes;
        struct sim_location location;
        void *win32HandleMetaData;
        struct {
                unsigned char compressionType;
                unsigned char gpuDirectRDMACapable;
                unsigned short usage;
                unsigned char reserved[4];
        } allocFlags;
};

struct sim_access {
        struct sim_location location;
        unsigned flags;
};

struct sim_nvml_memory {
        unsigned long long total, free, used;
};

/* X(symbol, parameters...) */
/* clang-format off */
#define SIM_FUNCTIONS(X)                                                                           \
        X(cuInit, unsigned flags)                                                                  \
        X(cuDriverGetVersion, int *ret)                                                            \
        X(cuDeviceGetCount, int *ret)                                                              \
        X(cuDeviceGet, CUdevice *ret, int ordinal)                                                 \
        X(cuDeviceGetUuid_v2, CUuuid *ret, CUdevice device)                                        \
        X(cuDeviceGetName, char *ret, int size, CUdevice device)                                   \
        X(cuDeviceGetAttribute, int *ret, unsigned attribute, CUdevice device)                     \
        X(cuDeviceTotalMem_v2, size_t *ret, CUdevice device)                                       \
        X(cuDeviceCanAccessPeer, int *ret, CUdevice device, CUdevice peer)                         \
        X(cuDevicePrimaryCtxRetain, CUcontext *ret, CUdevice device)                               \
        X(cuDevicePrimaryCtxRelease_v2, CUdevice device)                                           \
        X(cuDevicePrimaryCtxReset_v2, CUdevice device)                                             \
        X(cuDevicePrimaryCtxGetState, CUdevice device, unsigned *ret_flags, int *ret_active)       \
        X(cuCtxPushCurrent_v2, CUcontext context)                                                  \
        X(cuCtxPopCurrent_v2, CUcontext *ret)                                                      \
        X(cuCtxGetCurrent, CUcontext *ret)                                                         \
        X(cuCtxSetCurrent, CUcontext context)                                                      \
        X(cuCtxSynchronize, void)                                                                  \
        X(cuMemGetInfo_v2, size_t *ret_free, size_t *ret_total)                                    \
        X(cuMemGetAllocationGranularity, size_t *ret, const CUmemAllocationProp *properties,       \
          unsigned option)                                                                         \
        X(cuMemCreate, CUmemGenericAllocationHandle *ret, size_t size,                             \
          const CUmemAllocationProp *properties, unsigned long long flags)                         \
        X(cuMemRelease, CUmemGenericAllocationHandle handle)                                       \
        X(cuMemExportToShareableHandle, void *ret, CUmemGenericAllocationHandle handle,            \
          unsigned type, unsigned long long flags)                                                 \
        X(cuMemImportFromShareableHandle, CUmemGenericAllocationHandle *ret, void *shareable,      \
          unsigned type)                                                                           \
        X(cuMemAddressReserve, CUdeviceptr *ret, size_t size, size_t alignment, CUdeviceptr hint,  \
          unsigned long long flags)                                                                \
        X(cuMemAddressFree, CUdeviceptr address, size_t size)                                      \
        X(cuMemMap, CUdeviceptr address, size_t size, size_t offset,                               \
          CUmemGenericAllocationHandle handle, unsigned long long flags)                           \
        X(cuMemUnmap, CUdeviceptr address, size_t size)                                            \
        X(cuMemSetAccess, CUdeviceptr address, size_t size, const CUmemAccessDesc *accesses,       \
          size_t n)                                                                                \
        X(cuMemHostAlloc, void **ret, size_t size, unsigned flags)                                 \
        X(cuMemFreeHost, void *address)                                                            \
        X(cuStreamCreate, CUstream *ret, unsigned flags)                                           \
        X(cuStreamSynchronize, CUstream handle)                                                    \
        X(cuStreamDestroy_v2, CUstream handle)                                                     \
        X(cuStreamBeginCapture_v2, CUstream handle, unsigned mode)                                 \
        X(cuStreamIsCapturing, CUstream handle, unsigned *ret)                                     \
        X(cuStreamEndCapture, CUstream handle, CUgraph *ret)                                       \
        X(cuThreadExchangeStreamCaptureMode, unsigned *mode)                                       \
        X(cuMemsetD8Async, CUdeviceptr to, unsigned char value, size_t size, CUstream handle)      \
        X(cuMemcpyHtoDAsync_v2, CUdeviceptr to, const void *from, size_t size, CUstream handle)    \
        X(cuMemcpyDtoHAsync_v2, void *to, CUdeviceptr from, size_t size, CUstream handle)

#define SIM_NVML_FUNCTIONS(X)                                                                      \
        X(nvmlInit_v2, void)                                                                       \
        X(nvmlSystemGetDriverVersion, char *ret, unsigned size)                                    \
        X(nvmlDeviceGetCount_v2, unsigned *ret)                                                    \
        X(nvmlDeviceGetHandleByIndex_v2, unsigned index, nvmlDevice_t *ret)                        \
        X(nvmlDeviceGetHandleByPciBusId_v2, const char *address, nvmlDevice_t *ret)                \
        X(nvmlDeviceGetUUID, nvmlDevice_t handle, char *ret, unsigned size)                        \
        X(nvmlDeviceGetMinorNumber, nvmlDevice_t handle, unsigned *ret)                            \
        X(nvmlDeviceGetMemoryInfo, nvmlDevice_t handle, nvmlMemory_t *ret)
/* clang-format on */

#ifndef SIM_WITH_REAL_HEADERS
typedef unsigned CUresult, nvmlReturn_t;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUgraph_st *CUgraph;
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef struct sim_uuid CUuuid;
typedef struct sim_properties CUmemAllocationProp;
typedef struct sim_access CUmemAccessDesc;
typedef struct sim_nvml_memory nvmlMemory_t;

#define SIM_DECLARE_CONSTANT(name, value) name = (value),
enum {
        SIM_CONSTANTS(SIM_DECLARE_CONSTANT) SIM_NVML_CONSTANTS(SIM_DECLARE_CONSTANT)
};

#define SIM_DECLARE_FUNCTION(name, ...) \
        __attribute__((visibility("default"))) unsigned name(__VA_ARGS__);
SIM_FUNCTIONS(SIM_DECLARE_FUNCTION)
SIM_NVML_FUNCTIONS(SIM_DECLARE_FUNCTION)
#endif
