/* SPDX-License-Identifier: MIT */

/*
 * The lifeline: a second socket, whose far end the keeper holds. It carries the notices, and its
 * hang-up ends the session. All of these need the connection's lock.
 */
#pragma once

#include "client/lib/link/connection.h"

/* Returns false if there is no room. A dead lifeline takes everything, as its session is over. */
bool lifeline_try_send(shmc *c, const void *bytes, size_t size);
/* Sends a notice after those that are queued, or queues it too. */
int lifeline_send(shmc *c, const void *bytes, size_t size);
void lifeline_flush(shmc *c);
/* The same with twice the room, for a caller that cannot wait. */
void lifeline_flush_beyond_limit(shmc *c);
bool lifeline_is_dead(const shmc *c);
/* Forgets the queued notices, and takes over both descriptors, which may be -1. */
void lifeline_reset(shmc *c, int lifeline, int lock_file);
