/* SPDX-License-Identifier: MIT */

/* The pattern in a guarded segment's slack. These block on the device. */

#pragma once

#include "daemon/keeper/protocol.h"

struct canary_target {
        const struct hal_owner *owner;
        struct hal_segment *segment;
        uint64_t segment_size;
        struct keeper_canary canary;
};

int canary_write(const struct canary_target *target, struct error *error);
int canary_check(const struct canary_target *target, struct keeper_damage *ret,
                 struct error *error);
