/* SPDX-License-Identifier: MIT */

/* Waiting for a frame or a slot: by spinning, by sleeping, or in the caller's own event loop. */
#pragma once

#include "client/lib/channel/end.h"

/* Once the end has its bells. */
int waiting_init(shmc_channel *ch, struct error *error);
void waiting_close(shmc_channel *ch);

typedef int attempt_fn(shmc_channel *ch, struct shmc_frame **ret);

/* Calls @attempt, without the lock, until it gives anything but -EAGAIN or the time is up. May give
 * -EINTR, and leaves the last error alone. */
int waiting_repeat(shmc_channel *ch, uint64_t wait_usec, attempt_fn *attempt,
                   struct shmc_frame **ret);

/* Returns the descriptor for the caller to poll. Takes the lock. */
int waiting_get_fd(shmc_channel *ch, struct error *error);
void waiting_update_level(shmc_channel *ch);

/* Needs the lock. For after a call that may have changed whether the next one would wait. */
static inline void waiting_note_change(shmc_channel *ch) {
        if (ch->poll_fd >= 0)
                waiting_update_level(ch);
}

/* Likewise, if another of this process's threads may be asleep and could go on now. */
static inline void waiting_wake_sleepers(shmc_channel *ch) {
        if (ch->n_sleepers > 0)
                bell_ring(ch->own_bell);
}
