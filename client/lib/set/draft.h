/* SPDX-License-Identifier: MIT */

/* The steps of building a version that PyTorch's allocator and shmctl take on their own. */
#pragma once

#include "client/lib/set/set.h"

/* The two halves of shmc_set_alloc(). In between, the buffer is an ordinary reference. */
int draft_allocate(shmc_set *s, uint64_t size, shmc_buffer **ret, struct error *error);
int draft_adopt(shmc_set *s, shmc_buffer *b, struct error *error);
/* As shmc_set_add(). */
int draft_add(shmc_set *s, const char *key, shmc_buffer *b, uint64_t offset, uint64_t size,
              const char *meta, struct error *error);
/* Returns a descriptor of the host segment of a draft's writable buffer, mapped or not. */
int draft_open_backing(shmc_buffer *b, struct error *error);
