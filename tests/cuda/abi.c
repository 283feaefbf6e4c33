/* SPDX-License-Identifier: MIT */

/* Compiled by abi.sh. What the backend and the simulator declare must agree with NVIDIA's headers.
 * It prints the symbols of libcuda.so.1 that they use. */

#ifdef HAVE_TOOLKIT
#include <assert.h>
#include <cuda.h>
#include <stdio.h>

#define SIM_WITH_REAL_HEADERS
#include "hal/cuda/abi.h"
#include "tests/sim/cuda/abi.h"

#define SAME_VALUE(name, value) static_assert((name) == (value), #name);
#define SAME_STATUS(name, value, ...) SAME_VALUE(CUDA_ERROR_##name, value)
CUDA_CONSTANTS(SAME_VALUE)
CUDA_STATUSES(SAME_STATUS)
SIM_CONSTANTS(SAME_VALUE)

#define SAME_SIZE(ours, theirs)                                          \
        static_assert(sizeof(struct ours) == sizeof(theirs) &&           \
                              _Alignof(struct ours) == _Alignof(theirs), \
                      #ours)
#define SAME_FIELD(ours, our_field, theirs, their_field)                                   \
        static_assert(offsetof(struct ours, our_field) == offsetof(theirs, their_field) && \
                              sizeof(((struct ours *)0)->our_field) ==                     \
                                      sizeof(((theirs *)0)->their_field),                  \
                      #our_field)
/* The simulator's fields have NVIDIA's names. */
#define BOTH_FIELDS(ours, our_field, simulated, theirs, field) \
        SAME_FIELD(ours, our_field, theirs, field);            \
        SAME_FIELD(simulated, field, theirs, field)
#define PROPERTY(our_field, field) \
        BOTH_FIELDS(cuda_properties, our_field, sim_properties, CUmemAllocationProp, field)
#define ACCESS(our_field, field) \
        BOTH_FIELDS(cuda_access, our_field, sim_access, CUmemAccessDesc, field)

SAME_SIZE(cuda_uuid, CUuuid);
SAME_SIZE(sim_uuid, CUuuid);
SAME_SIZE(cuda_fabric_handle, CUmemFabricHandle);

SAME_SIZE(cuda_properties, CUmemAllocationProp);
SAME_SIZE(sim_properties, CUmemAllocationProp);
PROPERTY(type, type);
PROPERTY(handle_types, requestedHandleTypes);
PROPERTY(location_type, location.type);
PROPERTY(device, location.id);
PROPERTY(windows_only, win32HandleMetaData);
PROPERTY(compression, allocFlags.compressionType);
PROPERTY(rdma_capable, allocFlags.gpuDirectRDMACapable);
PROPERTY(usage, allocFlags.usage);
PROPERTY(reserved, allocFlags.reserved);

SAME_SIZE(cuda_access, CUmemAccessDesc);
SAME_SIZE(sim_access, CUmemAccessDesc);
ACCESS(location_type, location.type);
ACCESS(device, location.id);
ACCESS(flags, flags);

/* The layouts agree, so from here on our structs stand for NVIDIA's. */
#define cuda_context CUctx_st
#define cuda_stream CUstream_st
#define cuda_uuid CUuuid_st
#define cuda_properties CUmemAllocationProp_st
#define cuda_access CUmemAccessDesc_st

#define SAME_PROTOTYPE(name, ...) \
        static_assert(__builtin_types_compatible_p(__typeof__(name), uint32_t(__VA_ARGS__)), #name);
CUDA_FUNCTIONS(SAME_PROTOTYPE)
SIM_FUNCTIONS(SAME_PROTOTYPE)

#if __has_include(<nvml.h>)
#include <nvml.h>

#define MEMORY(field) BOTH_FIELDS(nvml_memory, field, sim_nvml_memory, nvmlMemory_t, field)
SAME_SIZE(nvml_memory, nvmlMemory_t);
SAME_SIZE(sim_nvml_memory, nvmlMemory_t);
MEMORY(total);
MEMORY(free);
MEMORY(used);

#define nvml_card nvmlDevice_st
#define nvml_memory nvmlMemory_st
#define SAME_NVML_STATUS(name, value, ...) SAME_VALUE(NVML_ERROR_##name, value)
NVML_STATUSES(SAME_NVML_STATUS)
SIM_NVML_CONSTANTS(SAME_VALUE)
NVML_FUNCTIONS(SAME_PROTOTYPE)
SIM_NVML_FUNCTIONS(SAME_PROTOTYPE)
#endif

/* The header renames a function that has a newer version, so the two words then differ. */
#define TEXT(name) #name
#define EXPANDED_TEXT(name) TEXT(name)
#define PRINT_SYMBOL(name, ...) puts(#name " " EXPANDED_TEXT(name));

int main(void) {
#ifndef NVML_API_VERSION
        fputs("SKIP the declarations of NVML: there is no nvml.h\n", stderr);
#endif
        CUDA_FUNCTIONS(PRINT_SYMBOL)
        SIM_FUNCTIONS(PRINT_SYMBOL)
        return 0;
}
#endif
