/* SPDX-License-Identifier: MIT */

/* The simulator's own rules. If it were lenient, the other tests would prove little. */

#include <fcntl.h>

#include "tests/cuda/fixture.h"

#define POSIX_FD CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static const CUmemAllocationProp properties = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                .requestedHandleTypes = POSIX_FD,
                                                .location.type = CU_MEM_LOCATION_TYPE_DEVICE };
static CUmemGenericAllocationHandle handle;
static CUdeviceptr address;

static CUresult set_access(CUdevice device, unsigned flags) {
        CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, device }, flags };

        return CU(cuMemSetAccess, address, GRANULE, &access, 1);
}

/* One granule on device 0, at the start of a reservation of two. */
static void map_memory(void) {
        sim_use(SIM_CUDA);
        use_device(0);
        CU_OK(cuMemCreate, &handle, GRANULE, &properties, 0);
        CU_OK(cuMemAddressReserve, &address, 2 * GRANULE, 0, 0, 0);
        CU_OK(cuMemMap, address, GRANULE, 0, handle, 0);
}

static void map_writable_memory(void) {
        map_memory();
        ASSERT_EQ(set_access(0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE), 0);
}

static int first_byte(void) {
        uint8_t byte = 0;

        return sim_access(address, &byte, 1, false) ?: byte;
}

static void expect_violation(const char *kind) {
        ASSERT_EQ(SIMCTL("violations").status, 1);
        ASSERT_EQ(SIMCTL("violations", kind).status, 0);
        SIMCTL("forget");
}

TEST(it_needs_no_settings) {
        int n;

        sim_use(SIM_CUDA);
        unsetenv("CUDA_SIM_DIR");
        CU_OK(cuInit, 0);
        CU_OK(cuDeviceGetCount, &n);
        ASSERT_EQ(n, 4);
        ck_assert_uint_gt(count_calls("cuDeviceGetCount"), 0);
}

TEST(calls_need_a_start_and_a_context) {
        CUcontext first, second, popped;
        CUstream stream;
        int n;

        sim_use(SIM_CUDA);
        ASSERT_EQ(CU(cuDeviceGetCount, &n), CUDA_ERROR_NOT_INITIALIZED);
        CU_OK(cuInit, 0);
        CU_OK(cuDevicePrimaryCtxRetain, &first, 0);
        ASSERT_EQ(CU(cuStreamCreate, &stream, 0), CUDA_ERROR_INVALID_CONTEXT);
        ASSERT_EQ(CU(cuCtxPopCurrent_v2, &popped), CUDA_ERROR_INVALID_CONTEXT);
        expect_violation("order");

        second = use_device(1);
        CU_OK(cuCtxPushCurrent_v2, first);
        CU_OK(cuStreamCreate, &stream, 0);
        CU_OK(cuCtxPopCurrent_v2, &popped);
        ck_assert(popped == first && current_context() == second);
        ASSERT_EQ(CU(cuStreamSynchronize, stream), CUDA_ERROR_INVALID_HANDLE);
        CU_OK(cuDevicePrimaryCtxRelease_v2, 1);
        ASSERT_EQ(CU(cuCtxSynchronize), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

TEST(visible_devices_follow_the_documented_rules, .n_loops = 5) {
        static const char *const lists[] = { "0,2,-1,1", "1,7,0", "GPU-8a4,GPU-8a", "-1", "0,0" };
        static const int results[] = { 2, 1, 1, -CUDA_ERROR_NO_DEVICE, -CUDA_ERROR_INVALID_DEVICE };
        int n = 0;

        sim_use(SIM_CUDA);
        setenv("CUDA_VISIBLE_DEVICES", lists[_i], 1);
        ASSERT_EQ(-(int)(CU(cuInit, 0) ?: CU(cuDeviceGetCount, &n)) ?: n, results[_i]);
}

TEST(sizes_and_offsets_are_checked) {
        CUmemGenericAllocationHandle large;

        map_memory();
        ASSERT_EQ(CU(cuMemCreate, &large, GRANULE / 2, &properties, 0), CUDA_ERROR_INVALID_VALUE);
        CU_OK(cuMemCreate, &large, 2 * GRANULE, &properties, 0);
        ASSERT_EQ(CU(cuMemMap, address + GRANULE, GRANULE, GRANULE, large, 0),
                  CUDA_ERROR_NOT_SUPPORTED);
        ASSERT_EQ(CU(cuMemMap, address + GRANULE, 2 * GRANULE, 0, large, 0),
                  CUDA_ERROR_INVALID_VALUE);
        ASSERT_EQ(CU(cuMemMap, address, GRANULE, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
        ASSERT_EQ(CU(cuMemUnmap, address, GRANULE / 2), CUDA_ERROR_INVALID_VALUE);
        ASSERT_EQ(CU(cuMemAddressFree, address, GRANULE), CUDA_ERROR_INVALID_VALUE);
        expect_violation("unmapped");
        ASSERT_EQ(CU(cuMemAddressFree, address, 2 * GRANULE), CUDA_ERROR_INVALID_VALUE);
        expect_violation("order");
}

TEST(access_is_granted_card_by_card) {
        map_memory();
        ASSERT_EQ(first_byte(), -EFAULT);
        ASSERT_EQ(set_access(0, CU_MEM_ACCESS_FLAGS_PROT_READ), 0);
        ASSERT_EQ(first_byte(), 0xdb);
        ASSERT_EQ(CU(cuMemsetD8Async, address, 0, 1, NULL), CUDA_ERROR_INVALID_VALUE);
        expect_violation("unmapped");

        use_device(1);
        ASSERT_EQ(first_byte(), -EFAULT);
        ASSERT_EQ(set_access(1, CU_MEM_ACCESS_FLAGS_PROT_READ), 0);
        ASSERT_EQ(first_byte(), 0xdb);
        ASSERT_EQ(set_access(3, CU_MEM_ACCESS_FLAGS_PROT_READ), CUDA_ERROR_INVALID_DEVICE);
}

TEST(work_is_done_only_when_waited_for, .n_loops = 2) {
        uint8_t byte = 0;
        CUstream stream;

        map_writable_memory();
        CU_OK(cuStreamCreate, &stream, _i ? CU_STREAM_NON_BLOCKING : 0);
        CU_OK(cuMemsetD8Async, address, 42, 1, NULL);
        CU_OK(cuMemcpyDtoHAsync_v2, &byte, address, 1, stream);
        ck_assert(byte == 0 && first_byte() == 0xdb);
        CU_OK(cuStreamSynchronize, stream);
        ASSERT_EQ(byte, _i ? 0xdb : 42);
        CU_OK(cuCtxSynchronize);
        ASSERT_EQ(first_byte(), 42);
}

TEST(copy_needs_its_pinned_memory_until_it_is_waited_for) {
        void *pinned;

        map_writable_memory();
        CU_OK(cuMemHostAlloc, &pinned, 1, 0);
        *(uint8_t *)pinned = 1;
        CU_OK(cuMemcpyHtoDAsync_v2, address, pinned, 1, NULL);
        *(uint8_t *)pinned = 2;
        CU_OK(cuMemFreeHost, pinned);
        expect_violation("unfinished");
        CU_OK(cuCtxSynchronize);
        ASSERT_EQ(first_byte(), 2);
        CU_OK(cuMemFreeHost, pinned);
        ASSERT_EQ(CU(cuMemFreeHost, pinned), CUDA_ERROR_INVALID_VALUE);
}

TEST(unmapping_under_queued_work_ruins_the_context) {
        map_writable_memory();
        CU_OK(cuMemsetD8Async, address, 42, 1, NULL);
        CU_OK(cuMemUnmap, address, GRANULE);
        expect_violation("unfinished");
        for (int i = 0; i < 2; i++)
                ASSERT_EQ(CU(cuCtxSynchronize), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(waiting_spoils_a_capture) {
        CUstream stream;
        CUgraph graph;

        map_memory();
        CU_OK(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
        CU_OK(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        ASSERT_EQ(CU(cuStreamSynchronize, NULL), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        ASSERT_EQ(CU(cuStreamEndCapture, stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST(no_mode_lets_a_capturing_context_be_waited_for) {
        unsigned mode = CU_STREAM_CAPTURE_MODE_RELAXED, status;
        CUstream stream;
        CUgraph graph;

        map_memory();
        CU_OK(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
        CU_OK(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
        CU_OK(cuThreadExchangeStreamCaptureMode, &mode);
        CU_OK(cuStreamIsCapturing, NULL, &status);
        ASSERT_EQ(status, CU_STREAM_CAPTURE_STATUS_NONE);
        ASSERT_EQ(CU(cuCtxSynchronize), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        ASSERT_EQ(CU(cuStreamEndCapture, stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST(handles_mappings_and_descriptors_each_hold_memory) {
        int fd, copy;

        map_memory();
        CU_OK(cuMemExportToShareableHandle, &fd, handle, POSIX_FD, 0);
        copy = ASSERT_SYS(fcntl(fd, F_DUPFD_CLOEXEC, 3));
        close(fd);
        CU_OK(cuMemRelease, handle);
        CU_OK(cuMemUnmap, address, GRANULE);
        ASSERT_CONTAINS(SIMCTL("leaks").output, "descriptors hold 2097152 bytes");

        CU_OK(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)copy, POSIX_FD);
        ASSERT_SYS(close(copy));
        ASSERT_CONTAINS(SIMCTL("leaks").output, "imports=1");
        ASSERT_EQ(sim_used(), GRANULE);
        CU_OK(cuMemMap, address, GRANULE, 0, handle, 0);
        CU_OK(cuMemRelease, handle);
        ASSERT_EQ(sim_used(), GRANULE);
        CU_OK(cuMemUnmap, address, GRANULE);
        ASSERT_EQ(sim_used(), 0);
}
