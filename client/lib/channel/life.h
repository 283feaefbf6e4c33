/* SPDX-License-Identifier: MIT */

/* What opening an end needs of its life in this process. */
#pragma once

#include "client/lib/channel/end.h"

/* For the reply to an open. It has no buffers and no files yet. NULL without memory. */
shmc_channel *channel_handle_new(struct call *call, const struct msg_end *shape, uint64_t flags);
/* However far its open got. The daemon is told last. */
void channel_handle_free(shmc_channel *ch);
/* Up to the first NULL, and without waiting for the card. */
void buffers_release(size_t n, shmc_buffer *const buffers[]);
