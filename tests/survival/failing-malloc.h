/* SPDX-License-Identifier: MIT */
#pragma once

/* How a test steers shmd-failing, which is shmd with an allocator that fails on demand. */

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Names a file that holds one of these, for one process. */
#define MALLOC_CONTROL_VARIABLE "SHMD_TEST_MALLOC_CONTROL"

struct malloc_control {
        _Atomic int64_t countdown; /* the allocation that takes it to 0 fails */
        _Atomic bool awaits_memfd; /* holds the countdown until memfd_create() is called */
        _Atomic int64_t n_blocks;  /* allocated, and not freed */
        /* Not under a sanitizer, whose strdup() and the like bypass it, and which finds leaks. */
        bool is_counting;
};
