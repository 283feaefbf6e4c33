/* SPDX-License-Identifier: MIT */

/* Where a guarded buffer lies in its segment. */

#pragma once

#include "base/util.h"

struct layout_request {
        uint64_t size;
        uint64_t alignment;   /* a power of two; the segment is mapped at a multiple of it */
        uint64_t guard_size;  /* not 0 */
        uint64_t granularity; /* the device's */
        bool front;           /* against the front guard instead of the rear one */
        bool guards_fault;    /* otherwise the guards are canary bytes inside the segment */
};

struct layout {
        uint64_t segment_size; /* UINT64_MAX if it would not fit in 64 bits */
        uint64_t offset;
        uint64_t guard_size; /* of the inaccessible range on each side of the segment */
};

struct layout layout_guarded(const struct layout_request *request);
