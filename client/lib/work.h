/* SPDX-License-Identifier: MIT */
#pragma once

/* Waiting for the work that this process has queued on a card, before memory is taken from under
 * it. While a graph is being captured nobody can wait, so a release or a close is put off. */

#include "client/lib/set.h"

/* The cards that one call has waited for. It starts with only @n set, to 0. */
struct waits {
        size_t n;
        struct {
                const struct hal_user *device;
                char target[HAL_IDENTITY_MAX];
                bool has_ended;
        } cards[16];
};

/* These wait. If they cannot, they return true and keep the handle for work_catch_up(). */
bool work_puts_off_release(struct waits *waits, shmc_buffer *b);
bool work_puts_off_close(shmc_set *s);
/* Releases and closes what was put off, if it can be waited for now. */
void work_catch_up(void);

/* Needs the set's lock. @flags are the call's own. -EAGAIN during a capture. */
int work_wait_for_set(shmc_set *s, uint64_t flags, struct error *error);
