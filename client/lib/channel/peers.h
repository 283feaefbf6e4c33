/* SPDX-License-Identifier: MIT */

/* Mapping a channel's areas, and keeping the sender's peers in line with the roster. */
#pragma once

#include "client/lib/channel/end.h"

/* A forked child does not get the mapping. */
int area_map(int fd, size_t size, bool writable, void **ret, struct error *error);
/* Accepts NULL. */
void area_unmap(const void *area, size_t size);

/* These need the lock, and set the last error. The second is sender_prepare() without -ERESTART. */
int peers_update(shmc_channel *ch);
int peers_prepare(shmc_channel *ch);
