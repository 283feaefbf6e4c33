/* SPDX-License-Identifier: MIT */
#pragma once

/* The drivers that can be simulated. stage.sh gives each its version.info. */

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tests/sim/ascend/symbols.h"

struct model {
        const char *name;
        const char *soc;
        enum level level;
        bool v3;     /* has the v3 memory manager, not v2 */
        bool fabric; /* its fabric handles cross servers */
};

/* The others have HBM. */
static inline bool model_has_ddr(const struct model *model) {
        return strcmp(model->name, "310p") == 0;
}

static inline const struct model *model_from_environment(void) {
        static const struct model models[] = {
                { "910b", "Ascend910B1", LEVEL_VMM_V2, false, false },
                { "910c", "Ascend910_9391", LEVEL_VMM_V2, false, true },
                { "950", "Ascend950PR_9599", LEVEL_VMM_V2, true, false },
                { "310p", "Ascend310P3", LEVEL_VMM_V2, false, false },
                { "vmm-v1", "Ascend910B2", LEVEL_VMM_V1, false, false },
                { "gva-v1", "Ascend910B4", LEVEL_GVA_V1, false, false },
                { "gva-v2", "Ascend910B3", LEVEL_GVA_V2, false, false },
                { "gva-v3", "Ascend910_9392", LEVEL_GVA_V3, false, false },
        };
        const char *name = getenv("ASCEND_SIM_MODEL");

        for (size_t i = 0; i < ARRAY_SIZE(models); i++)
                if (text_is_empty(name) || strcmp(models[i].name, name) == 0)
                        return &models[i];
        fprintf(stderr, "ascend simulator: ASCEND_SIM_MODEL '%s' is not a model\n", name);
        abort();
}
