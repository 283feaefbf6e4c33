/* SPDX-License-Identifier: MIT */

/*
 * A client proves that it can open a card by sending a descriptor of the card's node. Closing what
 * a client sent can block for as long as it likes, so the front end never receives one. It starts
 * a checker for each, a process that lives for a moment, and one at a time for each tenant.
 */

#pragma once

#include "daemon/front/server.h"

/* The checker, with the client on its standard input and the front end on its standard output. */
_Noreturn void card_checker_main(void);
/* Leaves the processes to end by themselves. */
void card_checkers_free(struct server *server);
