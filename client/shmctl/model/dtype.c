/* SPDX-License-Identifier: MIT */

/* The table of element types. */

#include <string.h>

#include "base/util.h"
#include "client/shmctl/model/dtype.h"

static const struct dtype dtypes[] = {
        { "BOOL", 8 },        { "F4", 4 },          { "F6_E2M3", 6 }, { "F6_E3M2", 6 },
        { "U8", 8 },          { "I8", 8 },          { "F8_E5M2", 8 }, { "F8_E4M3", 8 },
        { "F8_E4M3FNUZ", 8 }, { "F8_E5M2FNUZ", 8 }, { "F8_E8M0", 8 }, { "I16", 16 },
        { "U16", 16 },        { "F16", 16 },        { "BF16", 16 },   { "I32", 32 },
        { "U32", 32 },        { "F32", 32 },        { "C64", 64 },    { "F64", 64 },
        { "I64", 64 },        { "U64", 64 },
};

const struct dtype *dtype_find(const char *name) {
        for (size_t i = 0; i < ARRAY_SIZE(dtypes); i++)
                if (strcmp(name, dtypes[i].name) == 0)
                        return &dtypes[i];
        return NULL;
}
