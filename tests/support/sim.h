/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * The Ascend simulator; see tests/sim/README.md. Test programs run with an empty folder at the
 * front of $LD_LIBRARY_PATH, and the first test that needs the simulator copies it there.
 */

#include "tests/support/system.h"

#define N_SIM_MODELS 7
extern const char *const sim_models[N_SIM_MODELS];

/* From now on this process and all that it starts have that model, with state of this test's own.
 * Other ASCEND_SIM_* settings can be made with setenv(). A daemon with .model calls this. */
void sim_use(const char *model);

/* SIMCTL("fail", "halMemCreate:once") runs ascend-simctl. */
#define SIMCTL(...) RUN(build_path("tests/sim/ascend-simctl"), __VA_ARGS__)

/* The bytes in use on all simulated devices. */
uint64_t sim_used(void);
/* Waits until no live process holds anything, and checks that no rule was broken. Empty segments
 * take seconds to go, unless their heap is removed. */
void sim_assert_clean(void);
/* Likewise, but this process may keep the bare addresses of released guarded buffers. */
void sim_assert_clean_but_for_quarantine(void);
void sim_assert_no_violations(void);
