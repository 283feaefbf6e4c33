/* SPDX-License-Identifier: MIT */

/* Who is at the other end of a connection. */

#pragma once

#include "daemon/model/session.h"

/* Asks the kernel who connected on @fd. The caller owns the groups and the pidfd, which is -1 where
 * the kernel has none to give. */
int identity_read(int fd, struct identity *ret, int *ret_pidfd);
