/* SPDX-License-Identifier: MIT */

/* The keeper's half: finds devices, chooses a route for each, and makes segments by that route. */

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "hal/ascend/driver.h"
#include "hal/ascend/search.h"
#include "hal/ascend/segment.h"
#include "hal/ascend/version.h"
#include "hal/owner.h"

enum {
        KEY_ROUTE,
        KEY_LIBRARY_DIRECTORY,
        KEY_NO_WHITELIST,
};

/* By enum ascend_route. */
static const char *const route_choices[] = { "auto", "vmm-v2", "vmm-v1", "legacy", NULL };

static const struct hal_key keys[] = {
        [KEY_ROUTE] = { "Route", HAL_KEY_CHOICE, .choices = route_choices },
        [KEY_LIBRARY_DIRECTORY] = { "LibraryDirectory", HAL_KEY_PATH, .whole_kind = true },
        [KEY_NO_WHITELIST] = { .name = "NoWhitelist", .type = HAL_KEY_BOOLEAN },
};

static const struct ascend_exporter *exporter_of(const struct ascend_segment *segment) {
        return segment->ticket.route == ASCEND_ROUTE_LEGACY ? &ascend_legacy_exporter
                                                            : &ascend_vmm_exporter;
}

static int segment_free(struct ascend_segment *segment, struct error *error) {
        int r = exporter_of(segment)->free(segment, error);

        pthread_mutex_destroy(&segment->lock);
        free(segment);
        return r;
}

/* The driver hands out memory as its last user left it, so it is cleared before it gets a name. */
static int segment_new(struct ascend_device *device, uint64_t size, bool fabric,
                       struct ascend_segment **ret, struct error *error) {
        struct ascend_segment *segment = calloc(1, sizeof(*segment));
        struct error ignored;
        int r;

        if (!segment)
                return fail_oom(error);
        segment->device = device;
        segment->ticket.route = device->route;
        segment->ticket.fabric = fabric;
        segment->ticket.size = size;
        segment->ticket.serial = clock_nsec(CLOCK_MONOTONIC);
        pthread_mutex_init(&segment->lock, NULL);

        r = exporter_of(segment)->allocate(segment, error);
        if (r >= 0)
                r = ascend_transfer(segment->address, HAL_TRANSFER(HAL_CLEAR, 0, size, NULL),
                                    error);
        if (r >= 0)
                r = exporter_of(segment)->export(segment, error);
        if (r < 0) {
                segment_free(segment, &ignored);
                return r;
        }
        *ret = segment;
        return 0;
}

/* Frees @segment, unless that would take the memory from a process that may still use it. */
static int segment_free_or_defer(struct ascend_segment *segment, struct error *error) {
        const struct ascend_exporter *exporter = exporter_of(segment);
        struct ascend_device *device = segment->device;

        if (!exporter->is_needed || !exporter->is_needed(segment))
                return segment_free(segment, error);

        segment->next_deferred = atomic_load(&device->deferred);
        while (!atomic_compare_exchange_weak(&device->deferred, &segment->next_deferred, segment))
                ;
        return 0;
}

/* Returns whether there were any. */
static bool device_retry_deferred(struct ascend_device *device) {
        struct ascend_segment *segment = atomic_exchange(&device->deferred, NULL);
        bool any = segment;
        struct error ignored;

        while (segment) {
                struct ascend_segment *next = segment->next_deferred;

                segment_free_or_defer(segment, &ignored);
                segment = next;
        }
        return any;
}

static int device_try_export(struct ascend_device *device, bool fabric,
                             struct hal_device_info *info, struct error *error) {
        struct ascend_segment *segment;
        int r;

        r = segment_new(device, info->granularity, fabric, &segment, error);
        if (r < 0)
                return r;
        if (fabric)
                info->server = segment->server;
        return segment_free(segment, error);
}

/* Versions and symbols prove nothing: a driver may have a call, and refuse it on this device. */
static int device_try_route(struct ascend_device *device, struct hal_device_info *info,
                            struct error *error) {
        int r;

        r = ascend_require(ascend_route_needs(device->route), error);
        if (r < 0)
                return r;

        info->granularity = ASCEND_HUGE_PAGE;
        if (device->route != ASCEND_ROUTE_LEGACY) {
                r = ascend_vmm_granularity(device, &info->granularity, error);
                if (r < 0)
                        return r;
        }
        return device_try_export(device, false, info, error);
}

static int device_choose_route(struct ascend_device *device, const struct hal_settings *settings,
                               struct hal_device_info *info, struct error *error) {
        bool automatic =
                !settings->values[KEY_ROUTE] || hal_setting_is(settings, KEY_ROUTE, "auto");
        struct error attempts = { .code = -EINVAL };

        for (device->route = ASCEND_ROUTE_VMM_V2; device->route <= ASCEND_ROUTE_LEGACY;
             device->route++) {
                const char *name = route_choices[device->route];
                int r;

                if (!automatic && !hal_setting_is(settings, KEY_ROUTE, name))
                        continue;
                r = device_try_route(device, info, error);
                if (r >= 0)
                        return 0;
                error_format(&attempts, r, "%s%s%s: %s", attempts.text,
                             attempts.text[0] ? "; " : "", name, error->text);

                /* A full device says nothing about a route, so do not fall back to a worse one. */
                if (r == -ENOMEM)
                        break;
        }
        return fail(error, attempts.code, "ascend:%u cannot share memory%s%s: %s",
                    device->ids.physical, automatic ? "" : " by the configured Route=",
                    device->no_whitelist ? " with NoWhitelist=yes" : "", attempts.text);
}

/* The vendor documents sharing across servers for Atlas A3 alone, though others export too. */
static int device_try_fabric(struct ascend_device *device, struct hal_device_info *info,
                             struct error *error) {
        if (device->route != ASCEND_ROUTE_VMM_V2 || !strstr(info->model, "Ascend910_93"))
                return fail(error, -EOPNOTSUPP,
                            "that takes an Atlas A3 (Ascend910_93) on the vmm-v2 route");
        return device_try_export(device, true, info, error);
}

static int device_get_memory(const struct ascend_device *device, uint64_t *ret_total,
                             uint64_t *ret_free, struct error *error) {
        struct ascend_memory_info memory = {};
        int r;

        r = ASCEND_CALL(error, halMemGetInfo, device->ids.logical,
                        device->has_ddr ? ASCEND_INFO_DDR : ASCEND_INFO_HBM, &memory);
        if (r < 0)
                return r;
        *ret_total = add_saturating(memory.total, memory.huge_total);
        *ret_free = add_saturating(memory.free, memory.huge_free);
        return 0;
}

/* Whitelists hold the host's pids. With another namespace's we would admit the wrong processes. */
static int check_pid_namespace(struct error *error) {
        pid_t host_pid = ascend_api()->drvDeviceGetBareTgid();

        if (host_pid <= 0)
                return fail(error, -EIO, "drvDeviceGetBareTgid failed with code %d", host_pid);
        if (host_pid != getpid())
                return fail(error, -EACCES,
                            "the keeper cannot see the host's pids, which the driver's whitelists "
                            "go by (it is process %d here and %d there); run it in the host's pid "
                            "namespace, or set NoWhitelist=yes to let any process with access to "
                            "the device map any segment",
                            getpid(), host_pid);
        return 0;
}

/* The runtime looks in $ASCEND_HOME_PATH for the packages that it sends to a card. */
static int ascend_set_environment(const struct hal_settings *settings, struct error *error) {
        CLEANUP(ascend_search_deinit) struct ascend_search search = {};
        char home[PATH_MAX];
        int r;

        if (!text_is_empty(getenv("ASCEND_HOME_PATH")))
                return 0;
        r = ascend_search_init(&search, settings->values[KEY_LIBRARY_DIRECTORY], error);
        if (r < 0 || !ascend_search_home(&search, home))
                return r;
        return setenv("ASCEND_HOME_PATH", home, 1) < 0 ? fail_oom(error) : 0;
}

static int ascend_enumerate(const struct hal_settings *settings, unsigned ret[HAL_DEVICES_MAX],
                            struct error *error) {
        const char *directory = settings->values[KEY_LIBRARY_DIRECTORY];
        uint32_t n = 0, logical[HAL_DEVICES_MAX] = {};
        int r, n_found = 0;

        r = ascend_load(directory, error);
        if (r == -ENOENT && directory) /* whoever set LibraryDirectory= expects a driver */
                return error->code = -ENODEV;
        if (r < 0)
                return r;

        r = ASCEND_CALL(error, drvGetDevNum, &n);
        if (r < 0 || n == 0)
                return r;
        r = ASCEND_CALL(error, drvGetDevIDs, logical, HAL_DEVICES_MAX);
        if (r < 0)
                return r;

        /* A device whose number cannot be read is left out, and the others stay usable. */
        for (uint32_t i = 0; i < n && i < HAL_DEVICES_MAX; i++) {
                r = ASCEND_CALL(error, drvDeviceGetPhyIdByIndex, logical[i], &ret[n_found]);
                n_found += r >= 0;
        }
        return n_found > 0 ? n_found : r;
}

static int device_describe(struct ascend_device *device, const struct hal_settings *settings,
                           struct error *error) {
        struct hal_device_info info = { .alignment = HAL_CARD_ALIGNMENT };
        uint64_t n_free;
        const char *soc;
        int r;

        device->no_whitelist = hal_setting_is(settings, KEY_NO_WHITELIST, "yes");
        r = device->no_whitelist ? 0 : check_pid_namespace(error);
        if (r < 0)
                return r;

        soc = ascend_api()->aclrtGetSocName();
        if (text_is_empty(soc))
                return fail(error, -EIO, "aclrtGetSocName failed: it gave no name");
        text_copy(info.model, sizeof(info.model), soc);
        text_sanitize(info.model);
        device->before_950 = ascend_soc_is_before_950(soc);
        device->has_ddr = ascend_soc_has_ddr(soc);
        ascend_describe_driver(ascend_hal_path(), info.driver);
        snprintf(info.node, sizeof(info.node), "/dev/davinci%u",
                 device->before_950 ? device->ids.physical : device->ids.logical);

        r = device_get_memory(device, &info.total, &n_free, error);
        if (r < 0)
                return r;
        r = device_choose_route(device, settings, &info, error);
        if (r < 0)
                return r;
        text_copy(info.route, sizeof(info.route), route_choices[device->route]);

        info.features = HAL_MAPPINGS_PIN;
        if (device->route != ASCEND_ROUTE_LEGACY)
                info.features |= HAL_GUARDS_FAULT | HAL_KEEPS_ADDRESSES;
        if (device_try_fabric(device, &info, &device->fabric_refusal) >= 0)
                info.features |= HAL_FABRIC;
        if (!device->no_whitelist)
                info.features |= HAL_ADMITS_PROCESSES;
        if (device->before_950)
                info.features |= HAL_PADS_TAILS;

        device->info = info;
        return 0;
}

/* A card is described only once, since its routes cannot be tried while it is full. */
static int ascend_open(const struct hal_settings *settings, unsigned number,
                       struct hal_device **ret, struct hal_device_info *ret_info,
                       struct error *error) {
        static struct ascend_device devices[ASCEND_LOGICAL_IDS_MAX];
        struct ascend_device *device;
        struct ascend_ids ids = {};
        struct error ignored;
        int r;

        r = ascend_runtime_start(error) ?: ascend_ids_from_physical(number, &ids, error);
        if (r < 0)
                return r;
        device = &devices[ids.logical];
        if (device->ids.physical != number)
                *device = (struct ascend_device){};
        device->ids = ids;
        r = ascend_device_open(&ids, error);
        if (r >= 0 && device->info.granularity == 0)
                r = device_describe(device, settings, error);
        if (r < 0) {
                ascend_device_close(&ids, &ignored);
                return r;
        }
        *ret_info = device->info;
        *ret = (struct hal_device *)device;
        return 0;
}

static int ascend_close(struct hal_device *device, struct error *error) {
        return ascend_device_close(&((struct ascend_device *)device)->ids, error);
}

static int ascend_get_free(struct hal_device *device, uint64_t *ret, struct error *error) {
        uint64_t total;

        return device_get_memory((struct ascend_device *)device, &total, ret, error);
}

static int ascend_create(struct hal_device *hal_device, uint64_t size, bool fabric,
                         struct hal_segment **ret, struct error *error) {
        struct ascend_device *device = (struct ascend_device *)hal_device;
        struct ascend_segment *segment;
        int r;

        if (fabric && device->fabric_refusal.code < 0)
                return fail(error, -EOPNOTSUPP, "ascend:%u cannot share across servers: %s",
                            device->ids.physical, device->fabric_refusal.text);

        r = segment_new(device, size, fabric, &segment, error);
        if (r == -ENOMEM && device_retry_deferred(device))
                r = segment_new(device, size, fabric, &segment, error);
        if (r < 0)
                return fail(error, r, "cannot allocate %s on ascend:%u: %s", SIZE_TEXT(size),
                            device->ids.physical, error->text);
        *ret = (struct hal_segment *)segment;
        return 0;
}

static int segment_admit(struct ascend_segment *segment, pid_t pid, struct ascend_ticket *ticket,
                         struct error *error) {
        struct ascend_process process;
        int r;

        /* To the driver, some negative pids mean everybody. */
        if (pid <= 0)
                return fail(error, -EACCES,
                            "the keeper cannot see this client's pid, which the driver's whitelist "
                            "goes by; run the keeper in the host's pid namespace, or set "
                            "NoWhitelist=yes");

        process = ascend_process_identify(pid);
        pthread_mutex_lock(&segment->lock);
        r = exporter_of(segment)->admit(segment, &process, ticket, error);
        pthread_mutex_unlock(&segment->lock);
        return r;
}

static int ascend_share(struct hal_segment *hal_segment, const struct hal_peer *peer,
                        struct hal_handle *ret, struct error *error) {
        struct ascend_segment *segment = (struct ascend_segment *)hal_segment;
        struct ascend_ticket ticket = segment->ticket;

        if (!peer && !ticket.fabric)
                return fail(error, -EOPNOTSUPP,
                            "this segment was not made for other servers; use a heap with "
                            "Fabric=yes");
        if (peer && !segment->device->no_whitelist) {
                int r = segment_admit(segment, peer->pid, &ticket, error);

                if (r < 0)
                        return r;
        }
        ascend_ticket_encode(&ticket, ret);
        return 0;
}

static int ascend_destroy(struct hal_segment *hal_segment, bool in_use, struct error *error) {
        struct ascend_segment *segment = (struct ascend_segment *)hal_segment;

        device_retry_deferred(segment->device);
        return in_use ? segment_free_or_defer(segment, error) : segment_free(segment, error);
}

static int ascend_segment_transfer(struct hal_segment *segment, const struct hal_transfer *transfer,
                                   struct error *error) {
        return ascend_transfer(((struct ascend_segment *)segment)->address, transfer, error);
}

static int ascend_device_alloc_pinned(struct hal_device *device, size_t size, void **ret,
                                      struct error *error) {
        return ascend_device_enter(&((struct ascend_device *)device)->ids, error)
                       ?: ASCEND_CALL(error, aclrtMallocHost, ret, size);
}

static void ascend_device_free_pinned(struct hal_device *device, void *address) {
        if (ascend_device_enter(&((struct ascend_device *)device)->ids, &(struct error){}) >= 0)
                ascend_api()->aclrtFreeHost(address);
}

static const int64_t fatal_statuses[] = { ASCEND_DRV_ERROR_NO_DEVICE,
                                          ASCEND_DRV_ERROR_PROCESS_EXIT,
                                          ASCEND_ACL_ERROR_RT_NO_DEVICE,
                                          ASCEND_ACL_ERROR_RT_LOST_HEARTBEAT,
                                          ASCEND_ACL_ERROR_RT_HBM_MULTI_BIT_ECC_ERROR,
                                          0 };

const struct hal_owner hal_ascend_owner = {
        .keys = keys,
        .n_keys = ARRAY_SIZE(keys),
        .fatal_statuses = fatal_statuses,
        .set_environment = ascend_set_environment,
        .enumerate = ascend_enumerate,
        .open = ascend_open,
        .close = ascend_close,
        .get_free = ascend_get_free,
        .create = ascend_create,
        .share = ascend_share,
        .destroy = ascend_destroy,
        .transfer = ascend_segment_transfer,
        .alloc_pinned = ascend_device_alloc_pinned,
        .free_pinned = ascend_device_free_pinned,
};
