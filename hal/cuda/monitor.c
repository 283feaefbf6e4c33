/* SPDX-License-Identifier: MIT */

/* Loads NVML, and asks it about one card. */

#include <dlfcn.h>
#include <stdio.h>

#include "base/text.h"
#include "hal/cuda/monitor.h"

#define VERSION_BUFFER_SIZE 80 /* as NVML asks */

static bool load(struct nvml_api *api) {
        void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
        bool complete = library;

#define RESOLVE(name, ...) complete = complete && (api->name = dlsym(library, #name));
        NVML_FUNCTIONS(RESOLVE)
        return complete && api->nvmlInit_v2() == 0;
}

void cuda_monitor_open(struct cuda_monitor *monitor, const char *identity) {
        char release[VERSION_BUFFER_SIZE] = "";
        struct nvml_card *card;
        unsigned minor;

        *monitor = (struct cuda_monitor){ .node = "/dev/nvidiactl" };
        if (!load(&monitor->api))
                return;
        if (monitor->api.nvmlSystemGetDriverVersion(release, sizeof(release) - 1) == 0) {
                text_copy(monitor->release, sizeof(monitor->release), release);
                text_sanitize(monitor->release);
        }
        if (monitor->api.nvmlDeviceGetHandleByUUID(identity, &card) != 0)
                return;
        monitor->card = card;
        if (monitor->api.nvmlDeviceGetMinorNumber(card, &minor) == 0)
                snprintf(monitor->node, sizeof(monitor->node), "/dev/nvidia%u", minor);
}

bool cuda_monitor_get_free(const struct cuda_monitor *monitor, uint64_t *ret) {
        struct nvml_memory memory;

        if (!monitor->card || monitor->api.nvmlDeviceGetMemoryInfo(monitor->card, &memory) != 0)
                return false;
        *ret = memory.free;
        return true;
}
