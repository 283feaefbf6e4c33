/* SPDX-License-Identifier: MIT */

/* Which cards the machine has, and where. All but the last are members of hal_owner. */

#pragma once

#include "hal/cuda/cards.h"
#include "hal/owner.h"

unsigned cuda_count(void);
int cuda_confine(const struct hal_card *card, struct error *error);
int cuda_enumerate(const struct hal_settings *settings, unsigned ret[HAL_DEVICES_MAX],
                   struct error *error);
void cuda_identify(struct hal_card *card);

struct cuda_slot {
        uint64_t pci_address;
        struct cuda_card *card;
};

/* After cuda_enumerate(). In a process that is confined, every number gives its card. */
const struct cuda_slot *cuda_slot(unsigned number);
