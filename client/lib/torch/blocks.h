/* SPDX-License-Identifier: MIT */

/*
 * The blocks: buffers that PyTorch holds. It frees them when it likes, in any thread, and no commit
 * or close may take one from under it. So a draft's block stays an ordinary reference until it gets
 * an entry, and a version stays open until PyTorch has freed the last of its blocks.
 */
#pragma once

#include "client/lib/set/set.h"

/* One thread's allocations between shmc_torch_begin() and shmc_torch_end(). */
struct scope {
        struct set_use *use; /* NULL unless it allocates in a draft */
        struct list blocks;
};

/* Keeps @draft, which may be NULL, open until the end. */
int scope_begin(struct scope *scope, shmc_set *draft, struct error *error);
/* PyTorch keeps the blocks that it has, and will put no new tensor there. */
void scope_end(struct scope *scope);
/* Takes over @b, unless it fails. @local is its device's number in this process. */
int scope_add_block(struct scope *scope, shmc_buffer *b, int local, struct error *error);
