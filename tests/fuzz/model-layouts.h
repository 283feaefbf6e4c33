/* SPDX-License-Identifier: MIT */

/* Files as shmctl save writes them, for the target "model". */

#pragma once

#include "tests/fuzz/fuzz.h"

/* Reads @input as choices. The file is mostly valid, and the caller frees it. */
uint8_t *layout_make_file(struct input input, size_t *ret_size);
