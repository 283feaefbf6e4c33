/* SPDX-License-Identifier: MIT */

/* The request stream and the lifelines, with restarts, reloads and a failing driver in between. */

#include "tests/fuzz/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        struct input input = { data, size };
        static bool has_started;
        struct script script;

        if (!has_started)
                shapes_require_complete();
        has_started = true;
        script_init(&script, rig_config(take_byte(&input)));
        script_play(&script, input);
        if (take_chance(&input, 2))
                rig_restart(&script.rig);
        script_deinit(&script);
        return 0;
}
