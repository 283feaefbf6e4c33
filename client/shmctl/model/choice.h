/* SPDX-License-Identifier: MIT */

/* Which files a path stands for, by the rules of transformers, diffusers and the hub's cache. */

#pragma once

#include "client/shmctl/model/weights.h"

/* A @variant of NULL is the plain files or, where there are none, the only variant. @choice starts
 * out zeroed. */
int choice_make(struct choice *choice, const char *path, const char *variant, struct error *error);
