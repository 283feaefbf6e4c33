/* SPDX-License-Identifier: MIT */
/* What the driver tells of itself and of its devices. */

#include <string.h>

#include "base/text.h"
#include "tests/sim/cuda/driver.h"

/* Opens a function that answers about @device through @ret. */
#define QUERY(ret, device)                       \
        CALL(card_of(device));                   \
        if (!(ret))                              \
                return CUDA_ERROR_INVALID_VALUE; \
        if (card_of(device) < 0)                 \
        return CUDA_ERROR_INVALID_DEVICE

static CUresult answer(int *ret, int value) {
        if (!ret)
                return CUDA_ERROR_INVALID_VALUE;
        *ret = value;
        return 0;
}

CUresult cuDriverGetVersion(int *ret) {
        CALL_IF(false, NO_DEVICE);

        return answer(ret, 13000);
}

CUresult cuDeviceGetCount(int *ret) {
        CALL(NO_DEVICE);

        return answer(ret, driver.n_devices);
}

CUresult cuDeviceGet(CUdevice *ret, int ordinal) {
        QUERY(ret, ordinal);

        return answer(ret, ordinal);
}

CUresult cuDeviceGetUuid_v2(CUuuid *ret, CUdevice device) {
        QUERY(ret, device);
        const char *text = cards[card_of(device)].uuid + strlen("GPU");

        for (size_t i = 0; i < sizeof(ret->bytes); i++, text += 2) {
                text += *text == '-';
                ret->bytes[i] = (char)strtoul((char[]){ text[0], text[1], '\0' }, NULL, 16);
        }
        return 0;
}

CUresult cuDeviceGetName(char *ret, int size, CUdevice device) {
        QUERY(ret, device);

        if (size <= 0)
                return CUDA_ERROR_INVALID_VALUE;
        text_copy(ret, (size_t)size, "Simulated NVIDIA GPU");
        return 0;
}

CUresult cuDeviceGetAttribute(int *ret, unsigned attribute, CUdevice device) {
        QUERY(ret, device);

        switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
                return answer(ret, (int)driver.compute_mode);
        case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
                return answer(ret, driver.has_mps);
        case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
                return answer(ret, driver.has_fabric);
        case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
                return answer(ret, cards[card_of(device)].domain);
        case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
                return answer(ret, cards[card_of(device)].bus);
        case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
                return answer(ret, 0);
        case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
                return answer(ret, supports(attribute));
        default:
                return CUDA_ERROR_INVALID_VALUE;
        }
}

CUresult cuDeviceTotalMem_v2(size_t *ret, CUdevice device) {
        QUERY(ret, device);

        *ret = driver.memory_size;
        return 0;
}

CUresult cuDeviceCanAccessPeer(int *ret, CUdevice device, CUdevice peer) {
        QUERY(ret, device);

        if (card_of(peer) < 0)
                return CUDA_ERROR_INVALID_DEVICE;
        return answer(ret, device != peer && can_reach(card_of(device), card_of(peer)));
}
