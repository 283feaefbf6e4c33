/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * The driver simulators; see tests/sim/README.md. Test programs run with an empty folder at the
 * front of $LD_LIBRARY_PATH, and a test that needs a simulator puts it there.
 */

#include "tests/support/system.h"

/* Ascend's models, and the one of CUDA. */
#define SIM_CUDA "cuda"
#define N_SIM_MODELS 7
extern const char *const sim_models[N_SIM_MODELS];

/* From now on this process and all that it starts have that model, with state of this test's own.
 * The simulator's other settings can be made with setenv(). A daemon with .model calls this. */
void sim_use(const char *model);

/* SIMCTL("fail", "halMemCreate:once") runs the control program of the simulator in use. */
#define SIMCTL(...) RUN(sim_control_program(), __VA_ARGS__)
const char *sim_control_program(void);

/* What a kernel of this process would do: 0, -EFAULT where an address is reserved but out of reach,
 * or -ENXIO where it is not reserved. */
int sim_access(uintptr_t address, void *data, size_t size, bool write);

/* A size that takes all of @room on any device, whether that pads it or not. */
static inline uint64_t filling(uint64_t room) {
        return room - 32;
}

/* The bytes in use on all simulated devices. */
uint64_t sim_used(void);
/* Waits until no live process holds anything, and checks that no rule was broken. Empty segments
 * take seconds to go, unless their heap is removed. */
void sim_assert_clean(void);
/* Likewise, but this process may keep the bare addresses of released guarded buffers. */
void sim_assert_clean_but_for_quarantine(void);
void sim_assert_no_violations(void);
