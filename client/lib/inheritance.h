/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * What a forked child holds through a connection that it inherited. Just being there takes no
 * descriptor. The child connects by itself when it first releases something, or forks in turn.
 */

#include "client/lib/connection.h"

/* Covers every connection's inheritance. It is held across fork(), outside the process lock. */
void inheritance_lock(void);
void inheritance_unlock(void);

/* Whether this process may destroy the handles that it has of @c, which it inherited. */
bool inheritance_is_held(const shmc *c);
/* Ends holds whose memory has been unmapped. */
void inheritance_release(shmc *c, struct msg_inherited items[], size_t n);

/* The rest needs the lock. */

/* The child's own connection, made within @wait_usec; or NULL, from then on. */
shmc *inheritance_connect(shmc *c, uint64_t wait_usec);
/* In a new child: takes over from what @c had in its parent. */
void inheritance_begin(shmc *c, const struct inherited_holds *next);
