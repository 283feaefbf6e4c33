/* SPDX-License-Identifier: MIT */
#pragma once

/* What the parts of model_read() offer each other. */

#include "client/shmctl/model/model.h"

/* Returns the file to read for @path, which is @path itself unless that is a folder. */
int folder_resolve(const char *path, char **ret, struct error *error);

/* Whether a file is JSON with a "weight_map". */
bool index_is_recognized(const struct source *index);
/* Opens and adds the shards that @index names. */
int index_list_shards(struct model *model, const struct source *index, struct error *error);
/* Every tensor must be where @index says. */
int index_verify(struct model *model, const struct source *index, struct error *error);

/* Adds the tensors and pairs of one of the model's sources. */
int safetensors_read(struct model *model, uint32_t source, struct error *error);

/* Turns the pairs into model->metadata. */
int metadata_merge(struct model *model, struct error *error);

/* Takes what @source holds over. */
int model_insert_source(struct model *model, size_t index, struct source *source,
                        struct error *error);
int model_add_tensor(struct model *model, const char *key, const char *meta, struct tensor tensor,
                     struct error *error);
int model_add_pair(struct model *model, const char *key, const char *value, uint32_t source,
                   struct error *error);
struct tensor *model_find_tensor(const struct model *model, const char *key);

bool has_suffix(const char *name, const char *suffix);
