/* SPDX-License-Identifier: MIT */

/* What clients may do with channels. */

#pragma once

#include "daemon/model/channel.h"
#include "daemon/model/receipt.h"

/* Gives @receipt's session an end, for a checked request. A sender makes a new channel from
 * @buffers, which are ids, and without any gets no end yet. */
int channel_open(struct model *model, struct receipt *receipt, struct heap *heap,
                 const struct msg_channel_open *request, size_t n_buffers, const uint64_t buffers[],
                 struct error *error);
/* Gives @receipt's session a reference to one of the channel's buffers. */
int channel_import(struct model *model, struct receipt *receipt, const struct end *end,
                   uint64_t index, struct error *error);
