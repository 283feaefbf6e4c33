/* SPDX-License-Identifier: MIT */

/* Allocations that end shmctl if they fail. The daemon then releases all that it held. Where data
 * sets the size, or a temporary file exists, callers use malloc() and report the failure. */

#pragma once

#include "base/util.h"

/* Returns @allocated, unless it is NULL. */
void *or_exit(void *allocated) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF(1, 2);
/* Adds @item to the allocated *@text, after @separator unless *@text is NULL or empty. */
void text_append(char **text, const char *separator, const char *item);
