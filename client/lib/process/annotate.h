/* SPDX-License-Identifier: MIT */

/*
 * Tells AddressSanitizer and valgrind, if either is watching, which bytes of a host segment are no
 * buffer's: the slack behind each buffer, and whatever this process was never given.
 */
#pragma once

#include "base/util.h"

/* The addresses that the checker is told about. All zero if there are none. */
struct annotation {
        uintptr_t start, end;
};

struct annotation annotate_segment(uintptr_t address, uint64_t size, bool is_packed);
void annotate_buffer(struct annotation segment, uintptr_t address, uint64_t size);
/* Before the segment is unmapped. */
void annotate_clear(struct annotation segment);
