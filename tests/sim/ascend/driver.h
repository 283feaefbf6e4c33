/* SPDX-License-Identifier: MIT */
#pragma once

/* The driver as one process sees it, and the frame around each of its calls. */

#include "tests/sim/ascend/abi.h"
#include "tests/sim/ascend/model.h"
#include "tests/sim/ascend/objects.h"
#include "tests/sim/call.h"

#define DEVICES_MAX 64
#define HUGE_PAGE (2 * MIB)

/* Guarded by the lock. Arrays are indexed by logical id. */
struct driver {
        const struct model *model;
        uint32_t server;
        uint64_t memory_size, whitelist_max, names_max;

        uint32_t n_devices, n_user_devices;
        uint32_t physical[DEVICES_MAX];
        uint32_t logical_by_user[DEVICES_MAX];

        bool initialized, finalized;
        bool ever_opened;
        bool open[DEVICES_MAX];
        uint64_t peers[DEVICES_MAX]; /* a bit per physical id that this device may reach */
        uint32_t last_opened;

        uint64_t window, window_size; /* where device addresses lie */
        uint64_t next_address;
};

extern struct driver driver;

/* The answer of the v2 or the v3 memory manager. */
static inline int by_manager(int v2, int v3) {
        return driver.model->v3 ? v3 : v2;
}

/* Takes the lock. Returns the code that the call must fail with in a forked child, or 0. */
int call_enter(const char *name);
/* Stalls or fails on request. */
int call_obey_rules(int64_t device);

/* Opens a driver function, which then holds the lock until it returns. @device is the physical id
 * that the call concerns, and is evaluated under the lock. */
#define CALL_OR_RETURN(device, failure)                           \
        CLEANUP(call_leave) int call_code = call_enter(__func__); \
        if (call_code == 0)                                       \
                call_code = call_obey_rules(device);              \
        if (call_code != 0)                                       \
        return failure
#define CALL(device) CALL_OR_RETURN(device, call_code)

/* Physical ids, or NO_DEVICE. */
int64_t device_of_logical(uint32_t logical);
int64_t device_of_user(int32_t user);
int64_t device_of_address(uint64_t address);
int64_t device_of_handle(const struct drv_handle *handle);

/* The calling thread's context, or NULL, and its physical id. */
const void *current_context(void);
int64_t current_device(void);

/* The logical id, or NO_DEVICE. */
int64_t logical_of_physical(uint32_t physical);

int device_open(uint32_t logical);
/* Drops what the process has on the device. */
void device_close(uint32_t logical);
/* These two return 0, or the code to fail with. */
int require_device(uint32_t logical);
int require_any_device(void);

/* Aborts unless @handle is a live handle of this process. */
struct object *handle_object(const struct drv_handle *handle);
static inline struct drv_handle *handle_pointer(const struct object *object) {
        return (struct drv_handle *)(uintptr_t)object->id;
}

/* The object of @kind that this process has at exactly @address, or NULL. */
struct object *own_range(uint32_t kind, uint64_t address);
/* A mapping of this process that overlaps the range if @mappings, else any range that does. */
struct object *own_overlap(uint64_t address, uint64_t size, bool mappings);
/* Unused device addresses, or 0. Freed ones are not handed out again soon. */
uint64_t address_pick(uint64_t size, uint64_t alignment);
static inline bool is_device_address(uint64_t address) {
        return address - driver.window < driver.window_size;
}

/* NULL if the device is full. */
struct object *memory_create(uint32_t logical, uint64_t size);
/* Records a violation if another process has imported @memory, through @source unless that is 0. */
void check_no_importers(uint64_t memory, uint64_t source);

/* The rules that every import obeys. Returns 0, or the code to fail with. */
int check_import(const struct object *share, uint32_t logical, int unlisted_code);
void whitelist_add(struct object *share, int32_t pid);
