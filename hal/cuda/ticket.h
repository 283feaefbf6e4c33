/* SPDX-License-Identifier: MIT */

/* A ticket is the contents of a CUDA hal_handle, beside the driver's descriptor. */

#pragma once

#include <assert.h>

#include "hal/cuda/abi.h"
#include "hal/hal.h"

#define CUDA_TICKET_VERSION 1

/* It travels as it is, since all of the driver's hosts are little-endian. Bytes past the end are
 * ignored; a change that matters needs a new version. */
struct cuda_ticket {
        uint8_t version;
        uint8_t reserved[7];
        uint64_t size;
        uint64_t granularity;
        char home[48];    /* the card's identity */
        uint64_t segment; /* random, so that no later keeper's segment has it too */
        /* Only for another server, in place of the descriptor. */
        struct cuda_fabric_handle fabric;
};

#define CUDA_TICKET_LOCAL_SIZE offsetof(struct cuda_ticket, fabric)
static_assert(CUDA_TICKET_LOCAL_SIZE == 80 && sizeof(struct cuda_ticket) <= HAL_HANDLE_MAX,
              "wire format");
