/* SPDX-License-Identifier: MIT */
#pragma once

#include "client/shmclient.h"

/* Opens the memfd behind a draft's host buffer, which starts at the file's first byte. Returns the
 * descriptor or a negative errno. */
int backing_open(shmc_buffer *buffer);
