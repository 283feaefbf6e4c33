/* SPDX-License-Identifier: MIT */

/*
 * NVML, the library behind nvidia-smi, which comes with the driver. It counts the cards without
 * opening any, and tells a card's UUID, its device node, and its free memory without a context.
 * Containers may lack it, so nothing here is required.
 */

#pragma once

#include "hal/cuda/abi.h"
#include "hal/owner.h"

#define CUDA_PCI_ADDRESS(domain, bus, device) \
        ((uint64_t)(domain) << 32 | (uint64_t)(bus) << 16 | (uint64_t)(device))

struct cuda_monitor {
        struct nvml_api api;
        struct nvml_card *card;  /* NULL if NVML is absent, or does not know the card */
        char release[24];        /* of the driver, such as "580.65.06"; or "" */
        char node[HAL_NAME_MAX]; /* the card's own, or else the one that all cards need */
};

/* 0 if it cannot tell. */
unsigned cuda_monitor_count(void);
/* Fills in the identity of whatever is at @card's place, and opens only that. */
int cuda_monitor_identify(struct hal_card *card, struct error *error);

void cuda_monitor_open(struct cuda_monitor *monitor, uint64_t pci_address);
bool cuda_monitor_get_free(const struct cuda_monitor *monitor, uint64_t *ret);
