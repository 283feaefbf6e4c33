/* SPDX-License-Identifier: MIT */

/* Copies between a card's segment and a host segment's file, through pinned memory. */

#pragma once

#include "hal/owner.h"

/* So much is copied in one step. */
#define STAGING_STEP (32 * MIB)

/* The range is the same in both. */
struct staging_step {
        const struct hal_owner *owner;
        struct hal_device *device;
        struct hal_segment *segment;
        int fd;
        uint64_t offset, size;
        bool to_card, is_last;
};

/* *@pinned is memory that the first step gets, and that the last step or a failure gives back. */
int staging_copy(const struct staging_step *step, void **pinned, struct error *error);
