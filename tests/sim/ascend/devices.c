/* SPDX-License-Identifier: MIT */
/* The HAL's questions about devices. */

#include "tests/sim/ascend/driver.h"

#define SOC_NAME_SIZE 32

int drvGetDevNum(uint32_t *ret) {
        CALL(NO_DEVICE);

        if (!ret)
                return DRV_INVALID_VALUE;
        *ret = driver.n_devices;
        return 0;
}

int drvGetDevIDs(uint32_t *ids, uint32_t length) {
        CALL(NO_DEVICE);

        if (!ids)
                return DRV_INVALID_VALUE;
        for (uint32_t i = 0; i < length && i < driver.n_devices; i++)
                ids[i] = i;
        return 0;
}

static int return_id(int64_t id, uint32_t *ret) {
        if (!ret || id < 0)
                return DRV_INVALID_VALUE;
        *ret = (uint32_t)id;
        return 0;
}

int drvDeviceGetPhyIdByIndex(uint32_t device, uint32_t *ret) {
        CALL(device_of_logical(device));

        return return_id(device_of_logical(device), ret);
}

int drvDeviceGetIndexByPhyId(uint32_t physical, uint32_t *ret) {
        CALL(physical);

        return return_id(logical_of_physical(physical), ret);
}

int drvDeviceGetBareTgid(void) {
        CALL_OR_RETURN(NO_DEVICE, -1);

        return sim_self()->pid;
}

int halGetSocVersion(uint32_t device, char *buffer, uint32_t length) {
        CALL(device_of_logical(device));

        if (!buffer || length < SOC_NAME_SIZE || device >= driver.n_devices)
                return DRV_INVALID_VALUE;
        text_copy(buffer, SOC_NAME_SIZE, driver.model->soc);
        return 0;
}

int halGetDeviceInfo(uint32_t device, int32_t module, int32_t type, int64_t *ret) {
        CALL(device_of_logical(device));

        if (!ret || device >= driver.n_devices)
                return DRV_INVALID_VALUE;
        if (module != MODULE_SYSTEM || type != INFO_SERVER_ID || driver.model->level < LEVEL_VMM_V2)
                return DRV_NOT_SUPPORTED;
        *ret = driver.server;
        return 0;
}

int halMemGetInfo(uint32_t device, uint32_t type, struct drv_memory_info *ret) {
        CALL(device_of_logical(device));
        uint64_t used, unused;
        int r;

        if (!ret || device >= DEVICES_MAX)
                return DRV_INVALID_VALUE;
        if (type != INFO_DDR && type != INFO_HBM)
                return DRV_NOT_SUPPORTED;
        r = require_device(device);
        if (r != 0)
                return r;

        memset(ret, 0, sizeof(*ret));
        if ((type == INFO_DDR) != model_has_ddr(driver.model))
                return 0;

        /* Neither pool is the whole, and giant pages are among the huge ones. */
        used = objects_used(driver.server, driver.physical[device]);
        unused = driver.memory_size - min_u64(used, driver.memory_size);
        ret->total = driver.memory_size / 4;
        ret->free = unused / 4;
        ret->huge_total = driver.memory_size - ret->total;
        ret->huge_free = unused - ret->free;
        ret->giant_total = align_down(ret->huge_total, GIB);
        ret->giant_free = align_down(ret->huge_free, GIB);
        return 0;
}

/* Only the runtime starts the process's companion on the device. */
static int open_without_runtime(uint32_t device) {
        if (device >= driver.n_devices)
                return DRV_INVALID_DEVICE;
        return violation(driver.open[device] ? DRV_REPEATED_INIT : DRV_INVALID_HANDLE, "order",
                         "a device must be opened with aclrtSetDevice");
}

int halDeviceOpen(uint32_t device, void *in, void *out) {
        CALL(device_of_logical(device));

        return in && out ? open_without_runtime(device) : DRV_INVALID_VALUE;
}

int drvMemDeviceOpen(uint32_t device, int fd) {
        CALL(device_of_logical(device));

        return open_without_runtime(device);
}

int halDeviceClose(uint32_t device, void *in) {
        CALL(device_of_logical(device));
        int r = in ? require_device(device) : DRV_INVALID_VALUE;

        if (r != 0)
                return r;
        device_close(device);
        return violation(0, "reset", "logical device %u was closed under the runtime", device);
}
