/* SPDX-License-Identifier: MIT */

/*
 * The part of libascend_hal.so (the HAL) and libascendcl.so (the ACL runtime) that shmd calls, so
 * that no SDK is needed to build. It agrees with pkg_inc/ of hicann/driver and
 * include/external/acl/ of hicann/runtime. The vendor's enums are 32 bits wide, and its name for
 * each type is given.
 */

#pragma once

#include <assert.h>
#include <sys/types.h>

#include "base/util.h"

/* The unit of sharing and of mapping. Every reservation is aligned to it. */
#define ASCEND_HUGE_PAGE (2 * MIB)
/* An IPC name, with its NUL. */
#define ASCEND_IPC_NAME_SIZE 65

enum {
        ASCEND_SIDE_DEVICE = 1,
        ASCEND_PAGE_HUGE = 1,
        ASCEND_MEMORY_HBM = 0,
        ASCEND_MEMORY_DDR = 1,
        ASCEND_MODULE_APPLICATION = 33, /* the account that the driver books memory to */
        ASCEND_HANDLE_LOCAL = 0,
        ASCEND_HANDLE_FABRIC = 1,
        ASCEND_GRANULARITY_MINIMUM = 0,
        ASCEND_INFO_DDR = 1,
        ASCEND_INFO_HBM = 2,
        ASCEND_VMM_NO_WHITELIST = 0, /* an attribute of a shareable handle */
        ASCEND_IPC_NO_WHITELIST = 1, /* an attribute of an IPC name */
        ASCEND_ATTRIBUTE_ON = 1,
};

/* halMemAlloc()'s flags: device memory, huge pages. The logical id goes in the low bits. */
#define ASCEND_ALLOC_FLAGS \
        (UINT64_C(1) << 10 | UINT64_C(1) << 17 | (uint64_t)ASCEND_MODULE_APPLICATION << 56)
#define ASCEND_ALLOC_HBM (UINT64_C(1) << 14) /* otherwise DDR */

/* X(the vendor's name, value, errno, perhaps advice). The HAL's and the runtime's codes do not
 * overlap. A refused argument is EIO, as the arguments are ours and not the user's. */
#define ASCEND_STATUSES(X)                                                                    \
        X(DRV_ERROR_NO_DEVICE, 1, ENODEV)                                                     \
        X(DRV_ERROR_INVALID_DEVICE, 2, ENODEV)                                                \
        X(DRV_ERROR_INVALID_VALUE, 3, EIO)                                                    \
        X(DRV_ERROR_INVALID_HANDLE, 4, EIO)                                                   \
        X(DRV_ERROR_INVALID_MALLOC_TYPE, 5, EIO)                                              \
        X(DRV_ERROR_OUT_OF_MEMORY, 6, ENOMEM)                                                 \
        X(DRV_ERROR_INNER_ERR, 7, EIO)                                                        \
        X(DRV_ERROR_PARA_ERROR, 8, EIO)                                                       \
        X(DRV_ERROR_UNINIT, 9, EIO)                                                           \
        X(DRV_ERROR_REPEATED_INIT, 10, EIO)                                                   \
        X(DRV_ERROR_NOT_EXIST, 11, EIO)                                                       \
        X(DRV_ERROR_REPEATED_USERD, 12, EIO)                                                  \
        X(DRV_ERROR_BUSY, 13, EBUSY)                                                          \
        X(DRV_ERROR_NO_RESOURCES, 14, EIO)                                                    \
        X(DRV_ERROR_WAIT_TIMEOUT, 16, EIO)                                                    \
        X(DRV_ERROR_IOCRL_FAIL, 17, EIO)                                                      \
        X(DRV_ERROR_PROCESS_EXIT, 42, EIO)                                                    \
        X(DRV_ERROR_OPER_NOT_PERMITTED, 46, EACCES)                                           \
        X(DRV_ERROR_NO_PROCESS, 62, EIO)                                                      \
        X(DRV_ERROR_RESOURCE_OCCUPIED, 87, EBUSY, "another container has claimed the device") \
        X(DRV_ERROR_NOT_SUPPORT, 0xfffe, EOPNOTSUPP)                                          \
        X(ACL_ERROR_INVALID_PARAM, 100000, EIO)                                               \
        X(ACL_ERROR_UNINITIALIZE, 100001, EIO)                                                \
        X(ACL_ERROR_REPEAT_INITIALIZE, 100002, EIO)                                           \
        X(ACL_ERROR_RT_PARAM_INVALID, 107000, EIO)                                            \
        X(ACL_ERROR_RT_INVALID_DEVICEID, 107001, ENODEV)                                      \
        X(ACL_ERROR_RT_CONTEXT_NULL, 107002, EIO)                                             \
        X(ACL_ERROR_RT_STREAM_CAPTURED, 107027, EAGAIN)                                       \
        X(ACL_ERROR_BAD_ALLOC, 200000, ENOMEM)                                                \
        X(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, 207000, EOPNOTSUPP)                               \
        X(ACL_ERROR_RT_MEMORY_ALLOCATION, 207001, ENOMEM)                                     \
        X(ACL_ERROR_RT_NO_DEVICE, 207004, ENODEV)                                             \
        X(ACL_ERROR_RT_INTERNAL_ERROR, 507000, EIO)                                           \
        X(ACL_ERROR_RT_LOST_HEARTBEAT, 507010, EIO)                                           \
        X(ACL_ERROR_RT_DEV_SETUP_ERROR, 507033, ENODEV)                                       \
        X(ACL_ERROR_RT_HBM_MULTI_BIT_ECC_ERROR, 507054, EIO)                                  \
        X(ACL_ERROR_RT_DRV_INTERNAL_ERROR, 507899, EIO)

#define ASCEND_DECLARE_STATUS(name, value, ...) ASCEND_##name = (value),
enum {
        ASCEND_STATUSES(ASCEND_DECLARE_STATUS)
};

/* drv_mem_handle_t: physical memory, as one process knows it. */
struct ascend_physical;

/* struct drv_mem_prop */
struct ascend_properties {
        uint32_t side;
        uint32_t device;      /* devid */
        uint32_t module;      /* module_id */
        uint32_t page_type;   /* pg_type */
        uint32_t memory_type; /* mem_type */
        uint64_t reserved;
};
static_assert(sizeof(struct ascend_properties) == 32, "drv_mem_prop");

/* struct MemShareHandle. Declared as bytes, but the driver reads 64-bit fields from it. */
struct ascend_shareable {
        _Alignas(uint64_t) uint8_t bytes[128];
};
static_assert(sizeof(struct ascend_shareable) == 128, "MemShareHandle");

/* struct ShareHandleAttr, which is passed by value. */
struct ascend_attribute {
        uint32_t enable; /* enableFlag */
        uint32_t reserved[8];
};
static_assert(sizeof(struct ascend_attribute) == 36, "ShareHandleAttr");

/* struct MemInfo, as its MemPhyInfo. Giant pages are counted among the huge ones. */
struct ascend_memory_info {
        uint64_t total;
        uint64_t free;
        uint64_t huge_total;
        uint64_t huge_free;
        uint8_t rest_of_union[232];
};
static_assert(sizeof(struct ascend_memory_info) == 264, "MemInfo");

/* What a symbol is needed for. */
enum {
        ASCEND_NEED_NEVER = 0, /* optional: its user checks for it */
        ASCEND_NEED_ALWAYS = 1 << 0,
        ASCEND_NEED_V2 = 1 << 1,
        ASCEND_NEED_V1 = 1 << 2,
        ASCEND_NEED_VMM = ASCEND_NEED_V2 | ASCEND_NEED_V1,
        ASCEND_NEED_LEGACY = 1 << 3,
        ASCEND_NEED_VMM_ATTRIBUTE = 1 << 4,
        ASCEND_NEED_IPC_ATTRIBUTE = 1 << 5,
        ASCEND_NEED_PEER = 1 << 6,
};

/* X(library, need, name, parameters...). Each returns a 32-bit status, except
 * drvDeviceGetBareTgid(), which returns a pid. The HAL takes logical ids and ACL user ids. */
/* clang-format off */
#define ASCEND_FUNCTIONS(X)                                                                        \
        X(HAL, ALWAYS, drvGetDevNum, uint32_t *ret)                                                \
        X(HAL, ALWAYS, drvGetDevIDs, uint32_t *ret, uint32_t n)                                    \
        X(HAL, ALWAYS, drvDeviceGetPhyIdByIndex, uint32_t device, uint32_t *ret)                   \
        X(HAL, ALWAYS, drvDeviceGetIndexByPhyId, uint32_t physical_id, uint32_t *ret)              \
        X(HAL, ALWAYS, drvDeviceGetBareTgid, void)                                                 \
        X(HAL, ALWAYS, drvMemcpy, uint64_t to, size_t room, uint64_t from, size_t size)            \
        X(HAL, ALWAYS, drvMemsetD8, uint64_t to, size_t room, uint8_t value, size_t size)          \
        X(HAL, ALWAYS, halMemGetInfo, uint32_t device, uint32_t type,                              \
          struct ascend_memory_info *ret)                                                          \
        X(HAL, NEVER, halGetSocVersion, uint32_t device, char *ret, uint32_t size)                 \
                                                                                                   \
        X(HAL, VMM, halMemAddressReserve, void **ret, size_t size, size_t alignment, void *fixed,  \
          uint64_t flags)                                                                          \
        X(HAL, VMM, halMemAddressFree, void *address)                                              \
        X(HAL, VMM, halMemCreate, struct ascend_physical **ret, size_t size,                       \
          const struct ascend_properties *properties, uint64_t flags)                              \
        X(HAL, VMM, halMemRelease, struct ascend_physical *physical)                               \
        X(HAL, VMM, halMemMap, void *address, size_t size, size_t offset,                          \
          struct ascend_physical *physical, uint64_t flags)                                        \
        X(HAL, VMM, halMemUnmap, void *address)                                                    \
        X(HAL, VMM, halMemSetPidToShareableHandle, uint64_t token, int *pids, uint32_t n)          \
        X(HAL, VMM_ATTRIBUTE, halMemShareHandleSetAttribute, uint64_t token, uint32_t type,        \
          struct ascend_attribute attribute)                                                       \
        X(HAL, V2, halMemGetAllocationGranularity, const struct ascend_properties *properties,     \
          uint32_t option, size_t *ret)                                                            \
        X(HAL, V2, halMemExportToShareableHandleV2, struct ascend_physical *physical,              \
          uint32_t type, uint64_t flags, struct ascend_shareable *ret)                             \
        X(HAL, V2, halMemImportFromShareableHandleV2, uint32_t type,                               \
          struct ascend_shareable *shareable, uint32_t device, struct ascend_physical **ret)       \
        X(HAL, V2, halMemTransShareableHandle, uint32_t type, struct ascend_shareable *shareable,  \
          uint32_t *ret_server, uint64_t *ret_token)                                               \
        X(HAL, V1, halMemExportToShareableHandle, struct ascend_physical *physical, uint32_t type, \
          uint64_t flags, uint64_t *ret_token)                                                     \
        X(HAL, V1, halMemImportFromShareableHandle, uint64_t token, uint32_t device,               \
          struct ascend_physical **ret)                                                            \
                                                                                                   \
        X(HAL, LEGACY, halMemAlloc, void **ret, uint64_t size, uint64_t flags)                     \
        X(HAL, LEGACY, halMemFree, void *address)                                                  \
        X(HAL, LEGACY, halShmemCreateHandle, uint64_t address, size_t size, char *ret_name,        \
          uint32_t name_size)                                                                      \
        X(HAL, LEGACY, halShmemDestroyHandle, const char *name)                                    \
        X(HAL, LEGACY, halShmemSetPidHandle, const char *name, int *pids, int n)                   \
        X(HAL, LEGACY, halShmemOpenHandle, const char *name, uint64_t *ret_address)                \
        X(HAL, LEGACY, halShmemCloseHandle, uint64_t address)                                      \
        X(HAL, NEVER, halShmemOpenHandleByDevId, uint32_t device, const char *name,                \
          uint64_t *ret_address)                                                                   \
        X(HAL, IPC_ATTRIBUTE, halShmemSetAttribute, const char *name, uint32_t type,               \
          uint64_t value)                                                                          \
                                                                                                   \
        X(ACL, ALWAYS, aclInit, const char *configuration)                                         \
        X(ACL, ALWAYS, aclrtSetDevice, int32_t device)                                             \
        X(ACL, ALWAYS, aclrtResetDevice, int32_t device) \
X(ACL, ALWAYS, aclrtGetDevice, int32_t *ret)                                               \
        X(ACL, ALWAYS, aclrtGetCurrentContext, void **ret)                                         \
        X(ACL, ALWAYS, aclrtSetCurrentContext, void *context)                                      \
        X(ACL, ALWAYS, aclrtSynchronizeDevice, void)                                               \
        X(ACL, ALWAYS, aclrtSynchronizeStream, void *stream) \
        X(ACL, ALWAYS, aclrtMallocHost, void **ret, size_t size)                                   \
        X(ACL, ALWAYS, aclrtFreeHost, void *address)                                               \
        X(ACL, NEVER, aclmdlRICaptureGetInfo, void *stream, uint32_t *ret_status, void **ret_graph) \
        X(ACL, NEVER, aclrtCreateContext, void **ret, int32_t device)                              \
        X(ACL, NEVER, aclrtDestroyContext, void *context)                                          \
        X(ACL, NEVER, aclrtGetLogicDevIdByUserDevId, int32_t device, int32_t *ret)                 \
        X(ACL, NEVER, aclrtGetUserDevIdByLogicDevId, int32_t logical_id, int32_t *ret)             \
        X(ACL, PEER, aclrtDeviceEnablePeerAccess, int32_t peer, uint32_t flags)
/* clang-format on */

#define ASCEND_DECLARE_FUNCTION(library, need, name, ...) int32_t (*(name))(__VA_ARGS__);

/* NULL where the installed libraries lack a function. */
struct ascend_api {
        ASCEND_FUNCTIONS(ASCEND_DECLARE_FUNCTION)
        const char *(*aclrtGetSocName)(void);
};

static_assert(sizeof(pid_t) == sizeof(int32_t), "drvDeviceGetBareTgid");
