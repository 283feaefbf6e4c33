/* SPDX-License-Identifier: MIT */

/* The loaded driver: its functions, and their failures as sentences. */

#pragma once

#include "hal/ascend/abi.h"
#include "hal/hal.h"
#include "hal/status.h"

/* Loads both libraries on the first call that succeeds, and never unloads them. @directory, which
 * may be NULL, is one more place to look. -ENOENT if there is no HAL, and otherwise -ENODEV. */
int ascend_load(const char *directory, struct error *error);
/* Only after ascend_load() has succeeded. */
const struct ascend_api *ascend_api(void);
/* The file that the HAL was loaded from. */
const char *ascend_hal_path(void);
/* -EOPNOTSUPP, naming the symbol, unless all that @needs (ASCEND_NEED_*) stands for is there. */
int ascend_require(unsigned needs, struct error *error);

extern const struct hal_status ascend_statuses[];

static inline int ascend_check(const char *function, int32_t status, struct error *error) {
        return hal_status_check(ascend_statuses, function, status, error);
}

#define ASCEND_CALL(error, function, ...) \
        ascend_check(#function, ascend_api()->function(__VA_ARGS__), error)
#define ASCEND_CALL_ANYWAY(r, error, function, ...)                                               \
        hal_status_keep_first(ascend_statuses, #function, ascend_api()->function(__VA_ARGS__), r, \
                              error)

/* Whether @soc has the memory manager of 910B, 910C and older chips, and not that of 950. */
bool ascend_soc_is_before_950(const char *soc);
bool ascend_soc_has_ddr(const char *soc);

/* Waits for the device. @segment is the address of own or imported memory. */
int ascend_transfer(void *segment, const struct hal_transfer *transfer, struct error *error);
