/* SPDX-License-Identifier: MIT */

/* Chooses among the weights in one model's folder. */

#pragma once

#include "client/shmctl/model/folder.h"

#define MODEL_CONFIG "config.json"

/* The weights of one model, or of one component of a pipeline. */
struct checkpoint {
        char *path;                /* of a file, or of an index */
        size_t folder_length;      /* how much of that an index's shards are relative to */
        char prefix[NAME_MAX + 2]; /* of its keys: "COMPONENT/", or "" */
};

struct choice {
        ARRAY_OF(struct checkpoint) checkpoints;
        char variant[NAME_MAX + 1]; /* that any of them is, or "" */
        bool uses_root;             /* a pipeline's component has no folder of its own */
        struct error warning;       /* if there is an adapter beside one */
};

/* Takes @path over. It ends in @name, and an index's shards are relative to what comes before. */
void choice_add(struct choice *choice, char *path, const char *name, const char *prefix);
void choice_done(struct choice *choice);

/* Adds one checkpoint. A @variant of "" is the plain files alone; NULL also allows the only variant
 * where there are none. */
int weights_choose(struct choice *choice, struct folder *folder, const char *variant,
                   const char *prefix, struct error *error);
/* Under the names that the libraries look for, in any format. NULL is any variant. */
const struct weight_file *weights_find_variant(const struct folder *folder, const char *variant);
