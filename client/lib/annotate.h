/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * Tells AddressSanitizer and valgrind, if either is watching, which bytes of an unguarded host
 * segment are no buffer's: the slack behind each buffer, and whatever this process was never given.
 */

#include "client/lib/mapping.h"

void annotate_mapped(struct mapping *mapping);
void annotate_buffer(const struct mapping *mapping, uint64_t offset, uint64_t size);
void annotate_unmapping(const struct mapping *mapping);
