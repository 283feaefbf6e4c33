/* SPDX-License-Identifier: MIT */
#pragma once

/* The loaded driver: its functions, and their failures as sentences. */

#include "base/error.h"
#include "hal/ascend/abi.h"

/* Loads both libraries on the first call that succeeds, and never unloads them. @directory, which
 * may be NULL, is one more place to look. -ENOENT if there is no HAL, and otherwise -ENODEV. */
int ascend_load(const char *directory, struct error *error);
/* Only after ascend_load() has succeeded. */
const struct ascend_api *ascend_api(void);
/* The file that the HAL was loaded from. */
const char *ascend_hal_path(void);
/* -EOPNOTSUPP, naming the symbol, unless all that @needs (ASCEND_NEED_*) stands for is there. */
int ascend_require(unsigned needs, struct error *error);

/* 0 if @status is. Otherwise a negative errno, and a sentence with @function and @status. */
int ascend_check(const char *function, int32_t status, struct error *error);

#define ASCEND_CALL(error, function, ...) \
        ascend_check(#function, ascend_api()->function(__VA_ARGS__), error)

/* For one of several steps that are all taken: *@r and @error keep the first failure. */
#define ASCEND_CALL_ANYWAY(r, error, function, ...)                       \
        do {                                                              \
                int32_t status_ = ascend_api()->function(__VA_ARGS__);    \
                if (*(r) >= 0)                                            \
                        *(r) = ascend_check(#function, status_, (error)); \
        } while (0)

/* Whether @soc has the memory manager of 910B, 910C and older chips, and not that of 950. */
bool ascend_soc_is_before_950(const char *soc);
bool ascend_soc_has_ddr(const char *soc);

/* These wait for the device, and work on own and on imported memory. */
int ascend_clear(void *address, uint64_t size, struct error *error);
int ascend_copy(void *to, const void *from, size_t size, struct error *error);
