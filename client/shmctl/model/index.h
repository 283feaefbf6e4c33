/* SPDX-License-Identifier: MIT */

/* A sharded model's index: {"weight_map": {"TENSOR": "SHARD", ...}, ...}. It is read once for the
 * shards and once more to check it against them, so none of it is kept in memory. */

#pragma once

#include "client/shmctl/model/model.h"

/* Whether a file is JSON with a "weight_map". */
bool index_is_recognized(const struct source *index);

/* Is called for each tensor. */
typedef void index_shard_fn(const char *shard, void *userdata);
int index_visit_shards(const struct source *index, index_shard_fn *visit, void *userdata,
                       struct error *error);

/* Opens and adds the shards that @index names, relative to the first @folder_length bytes of its
 * path. That is as it was named, because in a download cache it links to another folder. */
int index_add_shards(struct model *model, const struct source *index, size_t folder_length,
                     struct error *error);
/* Marks each tensor that is where @index says. All that it names must be there. */
int index_mark_tensors(struct model *model, const struct source *index, size_t folder_length,
                       struct error *error);
