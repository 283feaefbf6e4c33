/* SPDX-License-Identifier: MIT */

/*
 * Waiting for the work that this process has queued on a card, before memory is taken from under
 * it. While a graph is being captured nobody can wait, so a release or a close is deferred.
 */
#pragma once

#include "client/lib/memory/buffer.h"

/* The cards that one call has waited for. It starts with only @n set, to 0. */
struct waits {
        size_t n;
        struct {
                const struct hal_user *device;
                char target[HAL_IDENTITY_MAX];
                bool has_ended;
        } cards[16];
};

/* Waits for the card of @b, which may be NULL. If that cannot be done now it returns true, and
 * work_catch_up() will call @finish. */
bool work_defers(struct waits *waits, shmc_buffer *b, void (*finish)(shmc_buffer *b));
void work_catch_up(void);
/* Waits likewise, and reports work that failed. -EAGAIN during a capture. */
int work_wait(const shmc_buffer *b, struct error *error);

/* The same two for one stream, or all if that is NULL, of the card that the runtime calls @local.
 * They take no notice of SHMC_NO_SYNC, and the first defers nothing. */
bool work_on_stream_has_ended(const shmc_buffer *b, unsigned local, void *stream);
int work_wait_for_stream(const shmc_buffer *b, unsigned local, void *stream, struct error *error);
