/* SPDX-License-Identifier: MIT */

/* The handlers that close the parent's sockets in a forked child, and have it hold its memory. */
#pragma once

#include "base/error.h"

/* Before a connection is opened. */
int atfork_install(struct error *error);
