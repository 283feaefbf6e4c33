/* SPDX-License-Identifier: MIT */
#pragma once

/* The vendor's binary interface. Declared apart from the product's, so that they check each other.
 */

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

enum {
        DRV_INVALID_DEVICE = 2,
        DRV_INVALID_VALUE = 3,
        DRV_INVALID_HANDLE = 4,
        DRV_OUT_OF_MEMORY = 6,
        DRV_PARA_ERROR = 8,
        DRV_REPEATED_INIT = 10,
        DRV_NOT_EXIST = 11,
        DRV_REPEATED_USE = 12,
        DRV_BUSY = 13,
        DRV_IOCTL_FAIL = 17,
        DRV_NOT_PERMITTED = 46,
        DRV_NOT_SUPPORTED = 0xfffe,
};

enum {
        ACL_INVALID_PARAM = 100000,
        ACL_UNINITIALIZED = 100001,
        ACL_REPEAT_INITIALIZE = 100002,
        ACL_REPEAT_FINALIZE = 100037,
        ACL_RT_PARAM_INVALID = 107000,
        ACL_RT_INVALID_DEVICE = 107001,
        ACL_RT_CONTEXT_NULL = 107002,
        ACL_RT_STREAM_CAPTURED = 107027,
        ACL_FEATURE_UNSUPPORTED = 200006,
        ACL_RT_MEMORY_ALLOCATION = 207001,
        ACL_RT_NO_DEVICE = 207004,
        ACL_RT_CONTEXT_RELEASE = 507007,
        ACL_RT_AICORE_EXCEPTION = 507015,
        ACL_RT_DEVICE_SETUP_ERROR = 507033,
        ACL_RT_DRIVER_ERROR = 507899,
};

enum {
        SIDE_HOST,
        SIDE_DEVICE,
        SIDE_HOST_NUMA
};
enum {
        PAGE_NORMAL,
        PAGE_HUGE,
        PAGE_GIANT
};
enum {
        MEMORY_HBM,
        MEMORY_DDR,
        MEMORY_P2P_HBM,
        MEMORY_P2P_DDR,
        MEMORY_TS_DDR
};
enum {
        SHARE_LOCAL,
        SHARE_FABRIC
};
enum {
        ACCESS_NONE = 0,
        ACCESS_READ = 1,
        ACCESS_READ_WRITE = 3
};
enum {
        RESERVE_DEVICE_SHARE = 0x100,
        RESERVE_REMOTE_MAP = 0x200
};
enum {
        INFO_DDR = 1,
        INFO_HBM = 2
};
enum {
        MODULE_SYSTEM = 0,
        INFO_SERVER_ID = 27
};
enum {
        ACL_COPY_HOST_TO_HOST,
        ACL_COPY_TO_DEVICE,
        ACL_COPY_TO_HOST,
        ACL_COPY_ON_DEVICE
};

#define HOST_DEVICE_ID 65
#define NAME_LENGTH 64

/* The flags of halMemAlloc(). */
#define ALLOC_DEVICE(flags) ((uint32_t)((flags)&0x3ff))
#define ALLOC_KIND(flags) (((flags) >> 10) & 0xf)
#define ALLOC_KIND_DEVICE 1
#define ALLOC_HBM (1 << 14)
#define ALLOC_HUGE (1 << 17)
#define ALLOC_READ_ONLY (1 << 29)

struct drv_handle;

struct drv_prop {
        uint32_t side, device, module, page_type, memory_type;
        uint64_t reserved;
};

struct drv_blob {
        uint8_t bytes[128];
};

struct drv_attribute {
        uint32_t enable, reserved[8];
};

struct drv_access {
        uint32_t type, id, side, reserved[2];
};

struct drv_memory_info {
        uint64_t total, free, huge_total, huge_free, giant_total, giant_free;
        uint8_t rest[216];
};

static_assert(sizeof(struct drv_prop) == 32 && offsetof(struct drv_prop, reserved) == 24, "");
static_assert(sizeof(struct drv_attribute) == 36 && sizeof(struct drv_access) == 20, "");
static_assert(sizeof(struct drv_memory_info) == 264, "");

#pragma GCC visibility push(default)

int drvGetDevNum(uint32_t *ret);
int drvGetDevIDs(uint32_t *ids, uint32_t length);
int drvDeviceGetPhyIdByIndex(uint32_t device, uint32_t *ret);
int drvDeviceGetIndexByPhyId(uint32_t physical, uint32_t *ret);
int drvDeviceGetBareTgid(void);
int halGetSocVersion(uint32_t device, char *buffer, uint32_t length);
int halGetDeviceInfo(uint32_t device, int32_t module, int32_t type, int64_t *ret);
int halMemGetInfo(uint32_t device, uint32_t type, struct drv_memory_info *ret);
int halDeviceOpen(uint32_t device, void *in, void *out);
int halDeviceClose(uint32_t device, void *in);
int drvMemDeviceOpen(uint32_t device, int fd);

int drvMemcpy(uint64_t destination, size_t room, uint64_t source, size_t size);
int drvMemsetD8(uint64_t destination, size_t room, uint8_t value, size_t size);

int halMemAlloc(void **ret, unsigned long long size, unsigned long long flags);
int halMemFree(void *address);
int halShmemCreateHandle(uint64_t address, size_t size, char *name, uint32_t name_size);
int halShmemSetPidHandle(const char *name, int *pids, int count);
int halShmemOpenHandle(const char *name, uint64_t *ret);
int halShmemOpenHandleByDevId(uint32_t device, const char *name, uint64_t *ret);
int halShmemCloseHandle(uint64_t address);
int halShmemDestroyHandle(const char *name);

int halMemGetAllocationGranularity(const struct drv_prop *prop, uint32_t option, size_t *ret);
int halMemAddressReserve(void **ret, size_t size, size_t alignment, void *fixed, uint64_t flags);
int halMemAddressFree(void *address);
int halMemCreate(struct drv_handle **ret, size_t size, const struct drv_prop *prop, uint64_t flags);
int halMemRelease(struct drv_handle *handle);
int halMemMap(void *address, size_t size, size_t offset, struct drv_handle *handle, uint64_t flags);
int halMemUnmap(void *address);
int halMemSetAccess(void *address, size_t size, struct drv_access *access, size_t count);

int halMemExportToShareableHandle(struct drv_handle *handle, uint32_t type, uint64_t flags,
                                  uint64_t *ret);
int halMemImportFromShareableHandle(uint64_t token, uint32_t device, struct drv_handle **ret);
int halMemSetPidToShareableHandle(uint64_t token, int *pids, uint32_t count);
int halMemExportToShareableHandleV2(struct drv_handle *handle, uint32_t type, uint64_t flags,
                                    struct drv_blob *ret);
int halMemImportFromShareableHandleV2(uint32_t type, struct drv_blob *blob, uint32_t device,
                                      struct drv_handle **ret);
int halMemTransShareableHandle(uint32_t type, struct drv_blob *blob, uint32_t *ret_server,
                               uint64_t *ret_token);
int halMemShareHandleSetAttribute(uint64_t token, uint32_t type, struct drv_attribute attribute);

int aclInit(const char *configuration);
int aclFinalize(void);
const char *aclrtGetSocName(void);
int aclrtGetDeviceCount(uint32_t *ret);
int aclrtSetDevice(int32_t user);
int aclrtGetDevice(int32_t *ret);
int aclrtSynchronizeDevice(void);
int aclrtSynchronizeStream(void *stream);
int aclrtResetDevice(int32_t user);
int aclrtResetDeviceForce(int32_t user);
int aclrtCreateContext(void **ret, int32_t user);
int aclrtDestroyContext(void *context);
int aclrtGetCurrentContext(void **ret);
int aclrtSetCurrentContext(void *context);
int aclrtGetLogicDevIdByUserDevId(int32_t user, int32_t *ret);
int aclrtGetUserDevIdByLogicDevId(int32_t device, int32_t *ret);
int aclrtDeviceCanAccessPeer(int32_t *ret, int32_t user, int32_t peer);
int aclrtDeviceEnablePeerAccess(int32_t peer, uint32_t flags);
int aclrtDeviceDisablePeerAccess(int32_t peer);
int aclrtMallocHost(void **ret, size_t size);
int aclrtFreeHost(void *address);
int aclrtMemcpy(void *destination, size_t room, const void *source, size_t size, uint32_t kind);
int aclrtMemset(void *destination, size_t room, int32_t value, size_t size);
int aclrtMemsetAsync(void *destination, size_t room, int32_t value, size_t size, void *stream);
int aclrtCreateStream(void **ret);
int aclrtDestroyStream(void *stream);
int aclmdlRICaptureBegin(void *stream, uint32_t mode);
int aclmdlRICaptureGetInfo(void *stream, uint32_t *ret_status, void **ret);
int aclmdlRICaptureEnd(void *stream, void **ret);

#pragma GCC visibility pop
