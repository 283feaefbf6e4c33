/* SPDX-License-Identifier: MIT */

/* The parts of shmc_alloc() that PyTorch's allocator shares. */
#pragma once

#include "client/lib/process/library.h"

/* Checks @given, whose flags must be among @allowed for the call that @what names. @ret's heap is
 * resolved into @heap. */
int alloc_read_options(const struct shmc_alloc_options *given, uint64_t allowed, const char *what,
                       struct shmc_alloc_options *ret, char heap[NAME_ARGUMENT_MAX],
                       struct error *error);
/* Takes options that have been read so. */
int alloc_buffers(shmc *c, size_t n, const uint64_t sizes[],
                  const struct shmc_alloc_options *options, shmc_buffer *ret[],
                  struct error *error);
