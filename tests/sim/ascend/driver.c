/* SPDX-License-Identifier: MIT */
#include <sys/mman.h>

#include "tests/sim/ascend/driver.h"
#include "tests/sim/bytes.h"
#include "tests/sim/pids.h"
#include "tests/sim/rules.h"

#define DEFAULT_DEVICES "3,0,6,1"
#define SERVER_MAX 1022

/* The real window is 16 to 24 TiB. AddressSanitizer has the first few GiB of that. */
#define WINDOW_START (16 * 1024 * GIB + 4 * GIB)
#define WINDOW_SIZE (8 * 1024 * GIB - 4 * GIB)

struct driver driver;

static void read_devices(void) {
        const char *list = sim_setting("DEVICES");
        CLEANUP_FREE char *copy = strdup(list ? list : DEFAULT_DEVICES);
        uint64_t id;

        for (char *rest = copy; !text_is_empty(rest);) {
                if (parse_u64(strsep(&rest, ","), &id) < 0 || id >= DEVICES_MAX ||
                    logical_of_physical((uint32_t)id) >= 0)
                        sim_die("ASCEND_SIM_DEVICES must list different ids below %d", DEVICES_MAX);
                driver.physical[driver.n_devices++] = (uint32_t)id;
        }
}

static void read_visible_devices(void) {
        const char *list = getenv("ASCEND_RT_VISIBLE_DEVICES");
        CLEANUP_FREE char *copy = list ? strdup(list) : NULL;
        uint32_t n = 0;
        uint64_t id;

        for (; !list && n < driver.n_devices; n++)
                driver.logical_by_user[n] = n;

        for (char *rest = copy; rest && n < driver.n_devices;) {
                if (parse_u64(strsep(&rest, ","), &id) < 0 || id >= driver.n_devices)
                        break;
                if (n > 0 && id <= driver.logical_by_user[n - 1])
                        return; /* out of order or repeated: nothing is visible */
                driver.logical_by_user[n++] = (uint32_t)id;
        }
        driver.n_user_devices = n;
}

static void start(void) {
        const struct model *model = driver.model ? driver.model : model_from_environment();

        /* A child that was forked before any device was opened starts over, but for aclInit(). */
        driver = (struct driver){
                .model = model,
                .initialized = driver.initialized,
                .finalized = driver.finalized,
                .server = (uint32_t)sim_setting_number("SERVER", 0, SERVER_MAX),
                .memory_size = sim_setting_number("MEMORY", 8 * GIB, SIM_BYTES_MAX),
                .whitelist_max = sim_setting_number("WHITELIST_MAX", UINT32_MAX, UINT32_MAX),
                .names_max = sim_setting_number(
                        "NAMES_MAX", model->level < LEVEL_GVA_V3 ? 1 : UINT32_MAX, UINT32_MAX),
        };
        read_devices();
        read_visible_devices();
        sim_join();
        sim_rules_add_from_environment();
}

static bool in_acl_call(void) {
        return strncmp(current_call, "acl", 3) == 0;
}

int call_enter(const char *name) {
        current_call = name;
        sim_lock();
        if (sim_self())
                return 0;
        if (driver.ever_opened)
                return violation(in_acl_call() ? ACL_RT_DRIVER_ERROR
                                               : by_manager(DRV_PARA_ERROR, DRV_NOT_EXIST),
                                 "fork", "the parent had opened a device before it forked");
        start();
        return 0;
}

int call_obey_rules(int64_t device) {
        return sim_rules_apply(current_call, device,
                               in_acl_call() ? ACL_RT_DRIVER_ERROR : DRV_IOCTL_FAIL);
}

int64_t device_of_logical(uint32_t logical) {
        return logical < driver.n_devices ? (int64_t)driver.physical[logical] : NO_DEVICE;
}

int64_t device_of_user(int32_t user) {
        if ((uint32_t)user >= driver.n_user_devices)
                return NO_DEVICE;
        return device_of_logical(driver.logical_by_user[user]);
}

int64_t device_of_address(uint64_t address) {
        return device_of(object_at(sim_self()->id, address, true));
}

int64_t device_of_handle(const struct drv_handle *handle) {
        return device_of(object_find((uintptr_t)handle));
}

int64_t logical_of_physical(uint32_t physical) {
        for (uint32_t i = 0; i < driver.n_devices; i++)
                if (driver.physical[i] == physical)
                        return i;
        return NO_DEVICE;
}

/* Keeps the CPU's own memory away from the device addresses, and makes them fault. */
static bool claim_window(void) {
        /* Addresses differ between processes, and are no more aligned than promised. */
        uint64_t skew = (sim_self()->id / SIM_PROCESSES_MAX % 2048 * 2 + 1) * HUGE_PAGE;

        for (uint64_t size = WINDOW_SIZE; size >= 64 * GIB; size = align_down(size / 2, GIB)) {
                void *window = mmap((void *)WINDOW_START, size, PROT_NONE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

                if (window == MAP_FAILED)
                        continue;
                madvise(window, size, MADV_DONTDUMP);
                driver.window = (uintptr_t)window;
                driver.window_size = size;
                driver.next_address = align_up(driver.window, GIB) + skew;
                return true;
        }
        return false;
}

int device_open(uint32_t logical) {
        if (driver.open[logical])
                return 0;
        if (!driver.ever_opened && !claim_window())
                return ACL_RT_DRIVER_ERROR;
        driver.ever_opened = driver.open[logical] = true;
        driver.last_opened = logical;
        sim_self()->open_devices |= UINT64_C(1) << driver.physical[logical];
        return 0;
}

void device_close(uint32_t logical) {
        driver.open[logical] = false;
        sim_self()->open_devices &= ~(UINT64_C(1) << driver.physical[logical]);
        driver.peers[logical] = 0;
        LIST_FOREACH (object)
                if (is_mine(object) && object->device == driver.physical[logical] &&
                    object->kind != MEMORY && object->kind != SHARE && object->kind != RESERVATION)
                        object_remove(object);
}

int require_device(uint32_t logical) {
        if (logical >= driver.n_devices)
                return DRV_INVALID_DEVICE;
        if (!driver.open[logical])
                return violation(DRV_INVALID_HANDLE, "order",
                                 "logical device %u was not opened with aclrtSetDevice", logical);
        return 0;
}

int require_any_device(void) {
        for (uint32_t i = 0; i < driver.n_devices; i++)
                if (driver.open[i])
                        return 0;
        return violation(DRV_INVALID_HANDLE, "order", "no device was opened with aclrtSetDevice");
}

struct object *handle_object(const struct drv_handle *handle) {
        struct object *object = object_find((uintptr_t)handle);

        if (!object || object->kind != HANDLE || !is_mine(object)) {
                violation(0, "bad-handle", "%p is not a live handle", (const void *)handle);
                sim_die("%s: %p is not a live handle", current_call, (const void *)handle);
        }
        return object;
}

struct object *own_range(uint32_t kind, uint64_t address) {
        struct object *object = object_at(sim_self()->id, address, kind != RESERVATION);

        return object && object->kind == kind && object->address == address ? object : NULL;
}

struct object *own_overlap(uint64_t address, uint64_t size, bool mappings) {
        LIST_FOREACH (object)
                if (is_mine(object) && object->address != 0 &&
                    (!mappings || object->kind == MAPPING) && object->address < address + size &&
                    address < object->address + object->size)
                        return object;
        return NULL;
}

uint64_t address_pick(uint64_t size, uint64_t alignment) {
        uint64_t address = driver.next_address;
        bool wrapped = false;

        for (;;) {
                const struct object *obstacle;

                address = align_up(address, alignment);
                if (!range_within(address - driver.window, size, driver.window_size)) {
                        if (wrapped)
                                return 0;
                        wrapped = true;
                        address = driver.window;
                        continue;
                }
                obstacle = own_overlap(address, size, false);
                if (!obstacle)
                        break;
                address = obstacle->address + obstacle->size;
        }
        driver.next_address = address + size;
        return address;
}

struct object *memory_create(uint32_t logical, uint64_t size) {
        uint32_t device = driver.physical[logical];

        if (!range_within(objects_used(driver.server, device), size, driver.memory_size))
                return NULL;
        return object_add((struct object){ .kind = MEMORY,
                                           .flags = driver.model->v3 ? V3 : 0,
                                           .server = driver.server,
                                           .device = device,
                                           .size = size });
}

void check_no_importers(uint64_t memory, uint64_t source) {
        LIST_FOREACH (object) {
                if ((object->flags & IMPORTED) && object->memory == memory &&
                    (source == 0 || object->source == source) && object_is_backed(object)) {
                        violation(0, "free-under-importer", "pid %d has not let go",
                                  sim_process_find(object->process)->pid);
                        return;
                }
        }
}

static struct object *find_import(const struct object *share, uint32_t logical) {
        LIST_FOREACH (object)
                if (is_mine(object) && (object->kind == HANDLE || object->kind == OPENED) &&
                    object->source == share->id && object->device == driver.physical[logical])
                        return object;
        return NULL;
}

int check_import(const struct object *share, uint32_t logical, int unlisted_code) {
        if (find_import(share, logical))
                return violation(DRV_PARA_ERROR, "documented",
                                 "this process has imported that onto the device already");
        if (share->server != driver.server)
                return 0; /* nobody checks who imports from afar */

        /* An entry is no good to a later process with the same pid. */
        if (!(share->flags & OPEN_TO_ALL) &&
            whitelist_get(share, sim_self()->pid) <= sim_own_start())
                return unlisted_code;
        if (share->device != driver.physical[logical] &&
            !(driver.peers[logical] & (UINT64_C(1) << share->device)))
                return violation(DRV_PARA_ERROR, "documented",
                                 "physical device %u has no peer access to %u",
                                 driver.physical[logical], share->device);
        return 0;
}

void whitelist_add(struct object *share, int32_t pid) {
        sim_introduce(pid);
        whitelist_set(share, pid, sim_now());
}
