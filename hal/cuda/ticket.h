/* SPDX-License-Identifier: MIT */
#pragma once

/* What travels in a hal_handle beside the driver's descriptor. */

#include "hal/cuda/abi.h"
#include "hal/hal.h"

struct cuda_ticket {
        uint64_t size;
        uint64_t granularity;
        char home[HAL_IDENTITY_MAX];
        uint64_t segment; /* random, so that no later keeper's segment has it too */
        bool is_fabric;   /* it is for another server, and has this in place of a descriptor: */
        struct cuda_fabric_handle fabric;
};

/* Leaves ret->fd at -1. */
void cuda_ticket_encode(const struct cuda_ticket *ticket, struct hal_handle *ret);
int cuda_ticket_decode(const struct hal_handle *handle, struct cuda_ticket *ret,
                       struct error *error);
