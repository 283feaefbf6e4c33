/* SPDX-License-Identifier: MIT */

/*
 * NVML, the library behind nvidia-smi, which comes with the driver. It tells a card's free memory
 * without a context, and its device node. Containers may lack it, so nothing here is required.
 */

#pragma once

#include "hal/cuda/abi.h"
#include "hal/hal.h"

struct cuda_monitor {
        struct nvml_api api;
        struct nvml_card *card;  /* NULL if NVML is absent, or does not know the card */
        char release[24];        /* of the driver, such as "580.65.06"; or "" */
        char node[HAL_NAME_MAX]; /* the card's own, or else the one that all cards need */
};

void cuda_monitor_open(struct cuda_monitor *monitor, const char *identity);
bool cuda_monitor_get_free(const struct cuda_monitor *monitor, uint64_t *ret);
