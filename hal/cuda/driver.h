/* SPDX-License-Identifier: MIT */

/* The loaded driver: its functions, and their failures as sentences. */

#pragma once

#include "hal/cuda/abi.h"
#include "hal/status.h"

/* Loads the library, for good, without starting it. -ENOENT if there is none, else -ENODEV. */
int cuda_load(struct error *error);
/* Only after cuda_load() has succeeded. */
const struct cuda_api *cuda_api(void);

extern const struct hal_status cuda_statuses[];

static inline int cuda_check(const char *function, uint32_t status, struct error *error) {
        return hal_status_check(cuda_statuses, function, status, error);
}

#define CUDA_CALL(error, function, ...) \
        cuda_check(#function, cuda_api()->function(__VA_ARGS__), error)
#define CUDA_CALL_ANYWAY(r, error, function, ...) \
        hal_status_keep_first(cuda_statuses, #function, cuda_api()->function(__VA_ARGS__), r, error)
