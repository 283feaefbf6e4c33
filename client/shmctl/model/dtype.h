/* SPDX-License-Identifier: MIT */

/* The element types that safetensors has names for. */

#pragma once

#define RANK_MAX 256
#define SHAPE_TEXT_MAX (RANK_MAX * sizeof("18446744073709551615"))

struct dtype {
        const char *name;
        unsigned n_bits;
};

/* NULL if there is none of that name. */
const struct dtype *dtype_find(const char *name);
