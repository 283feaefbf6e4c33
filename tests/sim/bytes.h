/* SPDX-License-Identifier: MIT */
#pragma once

/* The contents of one piece of device memory, kept in a sparse file. */

#include "base/util.h"

#define SIM_DIRT 0xdb
#define SIM_BYTES_MAX (1024 * GIB)

/* These three need the lock. A descriptor stays usable after the removal. */
void sim_bytes_create(uint64_t id);
int sim_bytes_open(uint64_t id);
void sim_bytes_remove(uint64_t id);

/* These must be called without it. */
void sim_bytes_read(int fd, uint64_t offset, void *data, size_t size);
void sim_bytes_write(int fd, uint64_t offset, const void *data, size_t size);
void sim_bytes_fill(int fd, uint64_t offset, uint8_t value, size_t size);
