/* SPDX-License-Identifier: MIT */

/*
 * What a forked child holds through a connection that it inherited. Holding takes no socket: the
 * child connects by itself when it first releases something, or forks in turn.
 */
#pragma once

#include "client/lib/memory/session.h"

/* Covers every session's holds. It is held across fork(), outside the process lock. */
extern pthread_mutex_t inheritance_lock;

/* Whether this process may destroy the handles that it has of @c, which it inherited. */
bool inheritance_is_held(const shmc *c);
/* Ends holds whose memory has been unmapped. */
void inheritance_release(shmc *c, struct msg_inherited items[], size_t n);

/* The rest needs the lock. */

/* The child's own connection, made within @wait_usec; or NULL, from then on. */
shmc *inheritance_connect(shmc *c, uint64_t wait_usec);
/* In a new child: replaces the holds that its parent had. */
void inheritance_begin(struct inherited_holds *holds, const struct inherited_holds *next);
