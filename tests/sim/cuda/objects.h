/* SPDX-License-Identifier: MIT */
#pragma once

/* CUDA's objects. All of this needs the lock. */

#include "tests/sim/table.h"

enum {
        CONTEXT = FIRST_VENDOR_KIND, /* an active primary context */
        MPS_CLIENT,                  /* its number is its uid */
        STREAM,
};

enum {
        IMPORTED = 1 << 0,   /* a handle */
        EXPORTABLE = 1 << 1, /* memory; once it is exported, its source is its file's inode */
        FABRIC = 1 << 2,     /* memory; its number is its creator's IMEX channel */
};

/* A mapping's flags are two bits for each card: CU_MEM_ACCESS_FLAGS_*, shifted by this. */
#define ACCESS_SHIFT(card) (2 * (unsigned)(card))

/* A new descriptor that holds @memory until its last copy is closed, or -1. */
int memory_export(struct object *memory);
/* NULL unless @fd is such a descriptor. */
struct object *memory_of_descriptor(int fd);
