/* SPDX-License-Identifier: MIT */

/* Loading on the daemon's behalf. */

#pragma once

#include "client/shmctl/shmctl.h"

struct load_outcome {
        char fingerprint[PROTO_FILES_FINGERPRINT_MAX + 1];
        uint64_t version;
        bool is_new;
};

/* Connects by itself. The outcome's members are those of a msg_load_result. @on_wait is called
 * now and then while it waits for the daemon. */
int load_resident(struct shmctl *ctl, const struct msg_load *job, void (*on_wait)(void),
                  struct load_outcome *ret);
