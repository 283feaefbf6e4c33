/* SPDX-License-Identifier: MIT */

/* Applies the options that filter a listing. */

#pragma once

#include "client/shmctl/shmctl.h"

/* Fails for a filter that cannot work, so that it does not pass for an empty list. */
int selection_check(struct shmctl *ctl);
bool selects_device(const struct shmctl *ctl, const char *device);
/* By --pid, --user and --unit. */
bool selects_process(struct shmctl *ctl, uint32_t pid, uint32_t uid);

static inline bool selects_size_and_age(const struct shmctl *ctl, uint64_t size,
                                        uint64_t age_usec) {
        return size >= ctl->min_size && age_usec >= ctl->min_age_usec;
}
