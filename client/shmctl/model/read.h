/* SPDX-License-Identifier: MIT */

/* Reads and checks the headers of a model's files. */

#pragma once

#include "client/shmctl/model/model.h"

/* @path is a safetensors file, an index of such files, the folder of a model or a pipeline, or any
 * other file, which becomes one tensor of bytes. @variant may be NULL. @model starts out zeroed. */
int model_read(struct model *model, const char *path, const char *variant, struct error *error);
