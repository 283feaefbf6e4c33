/* SPDX-License-Identifier: MIT */
#pragma once

/* What a kernel would do with an address. The simulated libascend_hal.so has this; no real one. */

#include <stddef.h>
#include <stdint.h>

enum {
        ASCEND_SIM_WRITE = 1 << 0, /* instead of reading */
        ASCEND_SIM_FATAL = 1 << 1, /* a fault raises SIGSEGV at its address */
};

/* 0, -EFAULT where an address is reserved but has no memory, or -ENXIO where it is not reserved.
 * The bytes before a fault are transferred. */
__attribute__((visibility("default"))) int ascend_sim_access(uint64_t address, void *data,
                                                             size_t size, unsigned flags);
