/* SPDX-License-Identifier: MIT */

/* Touching a client's host pages without passing its memory limit. Each function that can fail
 * gives -ENOMEM and names the limit, and leaves the contents alone. */

#pragma once

#include "hal/user.h"

/* A segment that lacks @n_missing bytes of pages is about to be mapped at @mapping. */
int presence_reset(struct hal_mapping *mapping, uint64_t n_missing, bool is_draft);
void presence_free(struct hal_mapping *mapping);

/* Afterwards the transfer is safe. This is quick if its range was asked for before. */
int presence_prepare(struct hal_mapping *mapping, const struct hal_transfer *transfer,
                     struct error *error);
/* As populate() and back() in struct hal_user. */
int presence_populate(struct hal_mapping *mapping, uint64_t offset, uint64_t size, bool is_new,
                      struct error *error);
int presence_back(struct hal_mapping *mapping, const struct hal_handle *handle, uint64_t size,
                  struct error *error);
