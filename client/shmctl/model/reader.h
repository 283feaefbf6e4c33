/* SPDX-License-Identifier: MIT */
#pragma once

/* What the parts of model_read() offer each other. */

#include "client/shmctl/model/model.h"

bool safetensors_is_recognized(const struct source *file);
/* Adds the tensors and pairs of one of the model's sources. */
int safetensors_read(struct model *model, uint32_t source, struct error *error);

/* Turns the pairs into model->metadata. */
int metadata_merge(struct model *model, struct error *error);

/* Takes what @source holds over. */
int model_insert_source(struct model *model, size_t index, struct source *source,
                        struct error *error);
/* These put the checkpoint's prefix before @key. */
int model_add_tensor(struct model *model, const char *key, const char *meta, struct tensor tensor,
                     struct error *error);
int model_add_pair(struct model *model, const char *key, const char *value, uint32_t source,
                   struct error *error);
/* In the checkpoint that is being read, by its own name for it. */
struct tensor *model_find_tensor(const struct model *model, const char *key, uint32_t source);
