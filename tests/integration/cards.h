/* SPDX-License-Identifier: MIT */
#pragma once

/* Two cards of each vendor, for the tests of driver processes. */

#include "tests/support/harness.h"
#include "tests/support/sets.h"

static const struct vendor {
        const char *model, *kind;
        const char *card, *number, *sibling;
        const char *init, *create, *dead_code; /* two of its calls, and a status */
        bool shares_process;
        const char *read, *write, *full_code; /* the calls that copy; no memory */
} vendors[] = {
        { "910b", "ascend", "ascend:6", "6", "ascend:3", "drvGetDevNum", "halMemCreate", "1", true,
          "drvMemcpy", "drvMemcpy", "6" },
        { SIM_CUDA, "cuda", "cuda:1", "1", "cuda:2", "cuInit", "cuMemCreate", "214", false,
          "cuMemcpyDtoHAsync_v2", "cuMemcpyHtoDAsync_v2", "2" },
};

#define N_VENDORS ARRAY_SIZE(vendors)

/* Has the heaps "card" and "sibling". */
static inline const char *cards_config(const struct vendor *vendor) {
        return format("[Heap card]\nDevice=%s\n[Heap sibling]\nDevice=%s\n", vendor->card,
                      vendor->sibling);
}

#define WAIT_FOR_STATE(c, device, wanted) WAIT_UNTIL(device_info(c, device).state == (wanted))
#define SHMCTL(...) RUN(build_path("client/shmctl/shmctl"), __VA_ARGS__)
