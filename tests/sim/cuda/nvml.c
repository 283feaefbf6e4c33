/* SPDX-License-Identifier: MIT */
/* The few calls of libnvidia-ml.so.1. They need no cuInit(), and ignore CUDA_VISIBLE_DEVICES. */

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tests/sim/cuda/driver.h"

static bool initialized;

#define NVML_CALL(card, ret)                     \
        CALL_IF(false, card);                    \
        if (!initialized)                        \
                return NVML_ERROR_UNINITIALIZED; \
        if (!(ret))                              \
        return NVML_ERROR_INVALID_ARGUMENT

static int64_t card_of_handle(nvmlDevice_t handle) {
        for (int64_t card = 0; card < N_CARDS; card++)
                if (handle == (nvmlDevice_t)&cards[card])
                        return card;
        return NO_DEVICE;
}

nvmlReturn_t nvmlInit_v2(void) {
        CALL_IF(false, NO_DEVICE);

        initialized = true;
        return 0;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *ret, unsigned size) {
        NVML_CALL(NO_DEVICE, ret);

        return size > 0 && text_copy(ret, size, "580.65.06") ? 0 : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *ret) {
        NVML_CALL(NO_DEVICE, ret);

        *ret = 0;
        for (size_t card = 0; card < N_CARDS; card++)
                *ret += driver.present[card];
        return 0;
}

static int64_t card_of_index(unsigned index) {
        for (int64_t card = 0; card < N_CARDS; card++)
                if (driver.present[card] && index-- == 0)
                        return card;
        return NO_DEVICE;
}

/* Only in the form that nvmlPciInfo_t has. */
static int64_t card_of_address(const char *address) {
        char own[32];

        for (int64_t card = 0; address && card < N_CARDS; card++) {
                snprintf(own, sizeof(own), "%08X:%02X:00.0", (unsigned)cards[card].domain,
                         (unsigned)cards[card].bus);
                if (driver.present[card] && strcasecmp(address, own) == 0)
                        return card;
        }
        return NO_DEVICE;
}

static nvmlReturn_t open_card(int64_t card, nvmlDevice_t *ret) {
        *ret = (nvmlDevice_t)&cards[card];
        sim_self()->open_devices |= UINT64_C(1) << card;
        return 0;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *ret) {
        NVML_CALL(card_of_index(index), ret && card_of_index(index) >= 0);

        return open_card(card_of_index(index), ret);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *ret) {
        NVML_CALL(card_of_address(address), ret && address);
        int64_t card = card_of_address(address);

        return card < 0 ? NVML_ERROR_NOT_FOUND : open_card(card, ret);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t handle, char *ret, unsigned size) {
        int64_t card = card_of_handle(handle);
        NVML_CALL(card, ret && card >= 0);

        return size > 0 && text_copy(ret, size, cards[card].uuid) ? 0
                                                                  : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t handle, unsigned *ret) {
        int64_t card = card_of_handle(handle);
        NVML_CALL(card, ret && card >= 0);

        *ret = cards[card].minor;
        return 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t handle, nvmlMemory_t *ret) {
        int64_t card = card_of_handle(handle);
        NVML_CALL(card, ret && card >= 0);

        ret->total = driver.memory_size;
        ret->free = card_free_memory(card);
        ret->used = ret->total - ret->free;
        return 0;
}
