/* SPDX-License-Identifier: MIT */

/* A diffusers pipeline: {"COMPONENT": ["LIBRARY", "CLASS"], ...}, and a folder for each. */

#pragma once

#include "client/shmctl/model/weights.h"

#define PIPELINE_INDEX "model_index.json"

/* Adds a checkpoint for each component that has weights. */
int pipeline_choose(struct choice *choice, const char *root, const char *variant,
                    struct error *error);
/* Fails if the root is also the folder of a model that is no part of the pipeline. */
int pipeline_check_root(const struct choice *choice, const struct folder *root,
                        struct error *error);
