/* SPDX-License-Identifier: MIT */

/* Naming a set's keys in fault reports. */
#pragma once

#include "client/lib/memory/buffer.h"
#include "client/lib/set/table.h"

/* Once, when the entries are final. @buffers are the set's, with their positions. Without memory,
 * reports name only the buffer. */
void keys_give_to_regions(const char *set, const struct table *table, struct list *buffers,
                          size_t n_buffers);
