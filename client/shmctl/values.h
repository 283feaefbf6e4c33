/* SPDX-License-Identifier: MIT */

/* Moves an entry's values between a buffer and the order in which a file has them. */

#pragma once

#include "client/shmclient.h"
#include "client/shmctl/model/source.h"

/* @data has the next @size bytes of the file's tensor, from @offset. A result other than 0 ends the
 * reading, and is handed back. */
typedef int values_fn(const uint8_t *data, uint64_t offset, size_t size, void *userdata);

/* The first two take as much memory as the entry if that has strides, and else a few MiB. */
int values_read(const struct shmc_entry *entry, values_fn *each, void *userdata,
                struct error *error);
/* Returns 1 if it has the values of the tensor at @position, else 0. */
int values_compare(const struct shmc_entry *entry, const struct source *source, uint64_t position,
                   struct error *error);
/* Leaves the bytes between its elements alone. */
int values_scatter(const struct shmc_entry *entry, const struct source *source, uint64_t position,
                   struct error *error);
