/* SPDX-License-Identifier: MIT */

/* Goes once through a model's files and the buffers of its parts, on several threads. */

#pragma once

#include "client/shmclient.h"
#include "client/shmctl/model/model.h"

int sweep_copy(const struct model *model, shmc_buffer *const buffers[], struct error *error);
/* Returns 1 if the buffers hold just what sweep_copy() would write, else 0. */
int sweep_compare(const struct model *model, shmc_buffer *const buffers[], struct error *error);
