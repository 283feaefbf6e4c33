/* SPDX-License-Identifier: MIT */
#pragma once

/* Every function, with the first level of driver that has it. */

enum level {
        LEVEL_GVA_V1,
        LEVEL_GVA_V2,
        LEVEL_GVA_V3,
        LEVEL_VMM_V1,
        LEVEL_VMM_V2,
};

#define HAL_SYMBOLS(X)                                     \
        X(drvGetDevNum, LEVEL_GVA_V1)                      \
        X(drvGetDevIDs, LEVEL_GVA_V1)                      \
        X(drvDeviceGetPhyIdByIndex, LEVEL_GVA_V1)          \
        X(drvDeviceGetIndexByPhyId, LEVEL_GVA_V1)          \
        X(drvDeviceGetBareTgid, LEVEL_GVA_V1)              \
        X(halGetDeviceInfo, LEVEL_GVA_V1)                  \
        X(halMemGetInfo, LEVEL_GVA_V1)                     \
        X(drvMemDeviceOpen, LEVEL_GVA_V1)                  \
        X(drvMemcpy, LEVEL_GVA_V1)                         \
        X(drvMemsetD8, LEVEL_GVA_V1)                       \
        X(halMemAlloc, LEVEL_GVA_V1)                       \
        X(halMemFree, LEVEL_GVA_V1)                        \
        X(halShmemCreateHandle, LEVEL_GVA_V1)              \
        X(halShmemSetPidHandle, LEVEL_GVA_V1)              \
        X(halShmemOpenHandle, LEVEL_GVA_V1)                \
        X(halShmemCloseHandle, LEVEL_GVA_V1)               \
        X(halShmemDestroyHandle, LEVEL_GVA_V1)             \
        X(halShmemOpenHandleByDevId, LEVEL_GVA_V2)         \
        X(halDeviceOpen, LEVEL_GVA_V2)                     \
        X(halDeviceClose, LEVEL_GVA_V2)                    \
        X(halMemGetAllocationGranularity, LEVEL_GVA_V3)    \
        X(halMemAddressReserve, LEVEL_GVA_V3)              \
        X(halMemAddressFree, LEVEL_GVA_V3)                 \
        X(halMemCreate, LEVEL_GVA_V3)                      \
        X(halMemRelease, LEVEL_GVA_V3)                     \
        X(halMemMap, LEVEL_GVA_V3)                         \
        X(halMemUnmap, LEVEL_GVA_V3)                       \
        X(halMemExportToShareableHandle, LEVEL_VMM_V1)     \
        X(halMemImportFromShareableHandle, LEVEL_VMM_V1)   \
        X(halMemSetPidToShareableHandle, LEVEL_VMM_V1)     \
        X(halMemExportToShareableHandleV2, LEVEL_VMM_V2)   \
        X(halMemImportFromShareableHandleV2, LEVEL_VMM_V2) \
        X(halMemTransShareableHandle, LEVEL_VMM_V2)        \
        X(halMemShareHandleSetAttribute, LEVEL_VMM_V2)     \
        X(halMemSetAccess, LEVEL_VMM_V2)                   \
        X(halGetSocVersion, LEVEL_VMM_V2)

#define ACL_SYMBOLS(X)                                 \
        X(aclInit, LEVEL_GVA_V1)                       \
        X(aclFinalize, LEVEL_GVA_V1)                   \
        X(aclrtGetSocName, LEVEL_GVA_V1)               \
        X(aclrtGetDeviceCount, LEVEL_GVA_V1)           \
        X(aclrtSetDevice, LEVEL_GVA_V1)                \
        X(aclrtGetDevice, LEVEL_GVA_V1)                \
        X(aclrtSynchronizeDevice, LEVEL_GVA_V1)        \
        X(aclrtResetDevice, LEVEL_GVA_V1)              \
        X(aclrtResetDeviceForce, LEVEL_GVA_V1)         \
        X(aclrtCreateContext, LEVEL_GVA_V1)            \
        X(aclrtDestroyContext, LEVEL_GVA_V1)           \
        X(aclrtGetCurrentContext, LEVEL_GVA_V1)        \
        X(aclrtSetCurrentContext, LEVEL_GVA_V1)        \
        X(aclrtGetLogicDevIdByUserDevId, LEVEL_GVA_V1) \
        X(aclrtGetUserDevIdByLogicDevId, LEVEL_GVA_V1) \
        X(aclrtDeviceCanAccessPeer, LEVEL_GVA_V1)      \
        X(aclrtDeviceEnablePeerAccess, LEVEL_GVA_V1)   \
        X(aclrtDeviceDisablePeerAccess, LEVEL_GVA_V1)  \
        X(aclrtMallocHost, LEVEL_GVA_V1)               \
        X(aclrtFreeHost, LEVEL_GVA_V1)                 \
        X(aclrtMemcpy, LEVEL_GVA_V1)                   \
        X(aclrtMemset, LEVEL_GVA_V1)                   \
        X(aclrtMemsetAsync, LEVEL_GVA_V1)              \
        X(aclrtCreateStream, LEVEL_GVA_V1)             \
        X(aclrtDestroyStream, LEVEL_GVA_V1)            \
        X(aclrtSynchronizeStream, LEVEL_GVA_V1)        \
        X(aclmdlRICaptureGetInfo, LEVEL_GVA_V1)        \
        X(aclmdlRICaptureBegin, LEVEL_GVA_V1)          \
        X(aclmdlRICaptureEnd, LEVEL_GVA_V1)
