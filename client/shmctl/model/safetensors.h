/* SPDX-License-Identifier: MIT */

/* The header of a safetensors file. */

#pragma once

#include "client/shmctl/model/model.h"

bool safetensors_is_recognized(const struct source *file);
/* Adds the tensors and pairs of one of the model's sources. */
int safetensors_read(struct model *model, uint32_t source, struct error *error);
