/* SPDX-License-Identifier: MIT */

/*
 * Opens devices, through the ACL runtime.
 *
 * The HAL alone cannot: each process needs a helper process on the device, which aclrtSetDevice()
 * starts. After that, HAL calls name their device and work on any thread. The application may be
 * using the runtime too, so nothing here closes, resets or finalises.
 */

#pragma once

#include "hal/hal.h"

#define ASCEND_LOGICAL_IDS_MAX 64

/* One device has three numbers. */
struct ascend_ids {
        unsigned physical; /* machine-wide; shmd's own number for it */
        uint32_t logical;  /* the HAL's: counts the devices of this mount namespace */
        int32_t user;      /* the runtime's: counts those in ASCEND_RT_VISIBLE_DEVICES */
};

/* Loads and initialises the runtime if need be. All below need it, each time they are entered from
 * outside, because it is what refuses a forked child. */
int ascend_runtime_start(struct error *error);
/* Adds to @error if the likely cause is a runtime that the application started before a fork. */
void ascend_runtime_explain_fork(struct error *error);

int ascend_ids_from_physical(unsigned physical, struct ascend_ids *ret, struct error *error);
int ascend_ids_from_user(unsigned user, struct ascend_ids *ret, struct error *error);

/* These do their work once, and leave the calling thread's context as it was. */
int ascend_device_open(const struct ascend_ids *device, struct error *error);
/* Undoes that, if it was done. Only for a process in which nobody else uses the device. */
int ascend_device_close(const struct ascend_ids *ids, struct error *error);
/* Opens both, @target last, and lets each reach the other's memory. */
int ascend_device_connect(const struct ascend_ids *target, const struct ascend_ids *home,
                          struct error *error);
/* As hal_user's finish(), for the device's default context, which is the one that torch_npu uses,
 * and for the calling thread's own if that is on the device. */
int ascend_device_finish(const struct ascend_ids *device, void *stream, struct error *error);
/* For an owner's thread: makes an open device its current one, without opening it once more. */
int ascend_device_enter(const struct ascend_ids *ids, struct error *error);
/* Pinned host memory, for a device that is open. */
int ascend_alloc_pinned(const struct ascend_ids *device, size_t size, void **ret,
                        struct error *error);
void ascend_free_pinned(const struct ascend_ids *device, void *address);
/* As far as shmd knows: the application may have opened others. */
bool ascend_device_was_opened_last(const struct ascend_ids *device);
