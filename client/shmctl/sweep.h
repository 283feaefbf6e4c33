/* SPDX-License-Identifier: MIT */

/* Goes once through a model's files and its buffers, on several threads. */

#pragma once

#include "client/shmclient.h"
#include "client/shmctl/model/model.h"

/* All but the array may be NULL if they would be empty. */
struct model_buffers {
        shmc_buffer **tensors; /* one for each of the model's buffers */
        shmc_buffer *metadata;
};

static inline struct model_buffers model_buffers_new(const struct model *model) {
        return (struct model_buffers){ .tensors = or_exit(
                                               calloc(model->buffers.n, sizeof(shmc_buffer *))) };
}

static inline void model_buffers_done(struct model_buffers *buffers) {
        free(buffers->tensors);
}

/* The entry that @tensor is to be. */
struct shmc_entry plan_tensor(const struct model *model, const struct tensor *tensor,
                              const struct model_buffers *buffers);

int sweep_copy(const struct model *model, const struct model_buffers *buffers, struct error *error);
/* Returns 1 if the buffers hold just what sweep_copy() would write, else 0. */
int sweep_compare(const struct model *model, const struct model_buffers *buffers,
                  struct error *error);
