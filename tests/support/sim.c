/* SPDX-License-Identifier: MIT */
#include <sys/stat.h>

#include "tests/support/asserts.h"
#include "tests/support/sim.h"

const char *const sim_models[N_SIM_MODELS] = { "910b",   "910c",   "950",   "vmm-v1",
                                               "gva-v1", "gva-v2", "gva-v3" };

/* A copy, because other users may be unable to enter the build tree. */
static void copy_libraries(void) {
        const char *folder = format("%s/lib", test_shared_folder());
        struct outcome copy;

        if (access(format("%s/libascend_hal.so", folder), F_OK) == 0)
                return;
        copy = RUN("cp", "-r", build_path("tests/sim/lib/."), folder);
        ASSERT(copy.status == 0, "the simulator is not built: %s", copy.output);
        ASSERT_EQ(RUN("chmod", "-R", "a+rX", folder).status, 0);
}

void sim_use(const char *model) {
        const char *state = make_folder(format("%s/sim", test_folder()));

        copy_libraries();
        ASSERT_SYS(chmod(state, 0777));
        setenv("ASCEND_SIM_DIR", state, 1);
        setenv("ASCEND_SIM_MODEL", model, 1);
}

uint64_t sim_used(void) {
        struct outcome used = SIMCTL("used");

        ASSERT(used.status == 0, "ascend-simctl used: %s", used.output);
        return strtoull(used.output, NULL, 10);
}

void sim_assert_no_violations(void) {
        struct outcome violations = SIMCTL("violations");

        ASSERT(violations.status == 0, "the driver's rules were broken: %s", violations.output);
}

/* @allowed, if not NULL, is the start of the one line that may remain. */
static void assert_clean(const char *allowed) {
        uint64_t start = now_usec();
        struct outcome leaks;

        while ((leaks = SIMCTL("leaks")).status != 0) {
                if (allowed && strstr(leaks.output, allowed) == leaks.output &&
                    count_occurrences(leaks.output, "\n") == 1)
                        break;
                ASSERT(wait_a_little(start), "driver resources have leaked: %s", leaks.output);
        }
        sim_assert_no_violations();
}

void sim_assert_clean(void) {
        assert_clean(NULL);
}

void sim_assert_clean_but_for_quarantine(void) {
        assert_clean(
                format("pid=%d allocations=0 handles=0 imports=0 names=0 mappings=0 ", getpid()));
}
