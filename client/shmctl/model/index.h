/* SPDX-License-Identifier: MIT */

/* A sharded model's index: {"weight_map": {"TENSOR": "SHARD", ...}, ...}. It is read once for the
 * shards and once more to check it against them, so none of it is kept in memory. */

#pragma once

#include "client/shmctl/model/model.h"
#include "client/shmctl/model/scanner.h"

/* Whether a file is JSON with a "weight_map". */
bool index_is_recognized(const struct source *file);

/* A walk through the tensors. When index_next() has ended it, scanner.failed tells how. */
struct index {
        struct scanner scanner;
        char key[MODEL_KEY_MAX + 1];
        const char *shard; /* where the index puts that tensor */
};

void index_start(struct index *index, const struct source *file, struct error *error);
bool index_next(struct index *index);
void index_done(struct index *index);

/* Opens and adds the shards that @file names, relative to the first @folder_length bytes of its
 * path. That is as it was named, because in a download cache it links to another folder. */
int index_add_shards(struct model *model, const struct source *file, size_t folder_length,
                     struct error *error);
/* Marks each tensor that is where @file says. All that it names must be there. */
int index_mark_tensors(struct model *model, const struct source *file, size_t folder_length,
                       struct error *error);
