/* SPDX-License-Identifier: MIT */

/* The socket to the front end. All of these need the connection's lock. */
#pragma once

#include "client/lib/link/lifeline.h"

int link_init(shmc *c);
/* Closes every descriptor and frees nothing, which is all that a forked child may do. */
void link_close(shmc *c);
/* Writes what the socket takes of a packet, and queues the rest. */
int link_send(shmc *c, const void *bytes, size_t size);
void link_ping(shmc *c);
/* There is something new to write: has the polling thread look again. */
void link_wake(shmc *c);
/* The time spent polling, with the poll that is under way. */
uint64_t link_clock(const shmc *c);

/* These two fail only with what concerns every waiter, and not when the daemon is restarting. */

/* Connects, if the link is down and the next attempt is due. */
int link_reconnect(shmc *c, struct error *error);
/* Sleeps without the lock for at most @usec, and then writes and reads what it can. */
int link_poll(shmc *c, uint64_t usec, struct error *error);
