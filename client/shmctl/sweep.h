/* SPDX-License-Identifier: MIT */

/* Goes once through a model's files and its buffers, on several threads. */

#pragma once

#include "client/shmclient.h"
#include "client/shmctl/model/model.h"

struct model_buffers {
        shmc_buffer *tensors, *metadata; /* either may be NULL if it would be empty */
};

int sweep_copy(const struct model *model, const struct model_buffers *buffers, struct error *error);
/* Returns 1 if the buffers hold just what sweep_copy() would write, else 0. */
int sweep_compare(const struct model *model, const struct model_buffers *buffers,
                  struct error *error);
