/* SPDX-License-Identifier: MIT */

/* Users and groups, by name or number. A look-up may block on a directory service. */

#pragma once

#include "base/name.h"

#define NO_ID UINT32_MAX
#define DAEMON_USER "shmd"
#define LIST_SEPARATORS ", \t"

/* -EINVAL if there is no such name. */
int account_find_user(const char *text, uint32_t *ret, struct error *error);
int account_find_group(const char *text, uint32_t *ret, struct error *error);
