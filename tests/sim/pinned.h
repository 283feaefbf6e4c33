/* SPDX-License-Identifier: MIT */
#pragma once

/* This process's pinned host memory. All of this needs the lock. */

#include "tests/sim/state.h"

/* It is not cleared. NULL if there is none. */
void *pinned_alloc(size_t size);
/* 0 unless pinned_alloc() gave @address. */
size_t pinned_size(const void *address);
void pinned_free(void *address);
/* For the host's end of a copy. With the setting PINNED, other memory is a violation. */
void pinned_check_copy(const void *address, size_t size);
