/* SPDX-License-Identifier: MIT */

/* Loads NVML, and asks it about the cards. */

#include <dlfcn.h>
#include <stdio.h>

#include "base/text.h"
#include "hal/cuda/monitor.h"
#include "hal/status.h"

#define LIBRARY "libnvidia-ml.so.1"
/* As NVML asks */
#define VERSION_BUFFER_SIZE 80
#define UUID_BUFFER_SIZE 96

#define LIST_STATUS(name, ...) { "NVML_ERROR_" #name, __VA_ARGS__ },
static const struct hal_status statuses[] = { NVML_STATUSES(LIST_STATUS){} };

#define NVML_CALL(api, error, function, ...) \
        hal_status_check(statuses, #function, (api)->function(__VA_ARGS__), error)

static int load(struct nvml_api *api, struct error *error) {
        void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
        bool complete = library;

#define RESOLVE(name, ...) complete = complete && (api->name = dlsym(library, #name));
        NVML_FUNCTIONS(RESOLVE)
        if (!complete)
                return fail(error, -ENODEV, LIBRARY " does not load: %.400s", dlerror());
        return hal_status_check(statuses, "nvmlInit_v2", api->nvmlInit_v2(), error);
}

unsigned cuda_monitor_count(void) {
        struct nvml_api api;
        unsigned n;

        return load(&api, &(struct error){}) >= 0 && api.nvmlDeviceGetCount_v2(&n) == 0 ? n : 0;
}

/* Never by its UUID, since NVML may open other cards as it searches for that. */
static int find(const struct nvml_api *api, uint64_t place, struct nvml_card **ret,
                struct error *error) {
        char address[sizeof("ffffffff:ffff:ffff.0")];
        unsigned n = 0;
        int r;

        if (hal_place_is_known(place)) {
                snprintf(address, sizeof(address), "%08x:%02x:%02x.0", (uint32_t)(place >> 32),
                         (uint16_t)(place >> 16), (uint16_t)place);
                return NVML_CALL(api, error, nvmlDeviceGetHandleByPciBusId_v2, address, ret);
        }
        r = NVML_CALL(api, error, nvmlDeviceGetCount_v2, &n);
        if (r >= 0 && place != hal_place_by_index((uint32_t)place, n))
                return fail(error, -ENODEV,
                            "it has never been open, and cards have come or gone since it was "
                            "counted, so its slot is unknown; undo that, or stop and start shmd");
        return r ?: NVML_CALL(api, error, nvmlDeviceGetHandleByIndex_v2, (uint32_t)place, ret);
}

int cuda_monitor_identify(struct hal_card *card, struct error *error) {
        char uuid[UUID_BUFFER_SIZE + 1] = "";
        struct nvml_card *handle = NULL;
        struct nvml_api api;
        int r;

        r = load(&api, error);
        if (r >= 0)
                r = find(&api, card->place, &handle, error);
        if (r >= 0)
                r = NVML_CALL(&api, error, nvmlDeviceGetUUID, handle, uuid, UUID_BUFFER_SIZE);
        if (r >= 0)
                text_copy(card->identity, sizeof(card->identity), uuid);
        return r;
}

void cuda_monitor_open(struct cuda_monitor *monitor, uint64_t pci_address) {
        char release[VERSION_BUFFER_SIZE] = "";
        struct nvml_card *card = NULL;
        struct error ignored;
        unsigned minor;

        *monitor = (struct cuda_monitor){ .node = "/dev/nvidiactl" };
        if (load(&monitor->api, &ignored) < 0)
                return;
        if (monitor->api.nvmlSystemGetDriverVersion(release, sizeof(release) - 1) == 0) {
                text_copy(monitor->release, sizeof(monitor->release), release);
                text_sanitize(monitor->release);
        }
        if (find(&monitor->api, pci_address, &card, &ignored) < 0)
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
