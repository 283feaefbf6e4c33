/* SPDX-License-Identifier: MIT */

/* What save notes in a file's __metadata__ about the set's layout; see shmctl(1). */

#pragma once

#include "client/shmctl/model/model.h"

#define RECORD_KEY "shmd.layout"

/* Gives @source's tensors, from the @first on, the places that @text has for them. Sets
 * *@ret_has_metadata to whether the set had any of its own. */
int record_read(struct model *model, uint32_t source, size_t first, const char *text,
                bool *ret_has_metadata, struct error *error);
