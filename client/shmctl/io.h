/* SPDX-License-Identifier: MIT */

/* Reading and writing whole blocks, and the signals that may cut that short. */

#pragma once

#include "base/error.h"

/* How much passes between a file and a buffer at a time. */
#define CHUNK_SIZE (4 * MIB)

/* Returns less than @size only at the end of the file. @name is for the error. */
ssize_t read_fully(int fd, const char *name, void *data, size_t size, struct error *error);
/* -EINTR once a deferred signal has arrived. */
int write_fully(int fd, const char *name, const void *data, size_t size, struct error *error);
int flush_stdout(struct error *error);

/* For while there is something to clean up. A signal that would end the process only makes
 * write_fully() fail, until interrupts_deliver(). A second one acts at once. */
void interrupts_defer(void);
void interrupts_deliver(void);
