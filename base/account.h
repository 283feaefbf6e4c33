/* SPDX-License-Identifier: MIT */

/* Users and groups, by name or number. A look-up may block on a directory service. */

#pragma once

#include "base/error.h"

#define NO_ID UINT32_MAX
#define DAEMON_USER "shmd"
#define TENANT_PREFIX "tenant:"
#define TENANT_NAME_MAX 63
#define LIST_SEPARATORS ", \t"

/* -EINVAL if there is no such name. */
int account_find_user(const char *text, uint32_t *ret, struct error *error);
int account_find_group(const char *text, uint32_t *ret, struct error *error);

/* The name in "tenant:NAME", or NULL if @text is not of that form. */
const char *account_as_tenant(const char *text);
int tenant_name_check(const char *name, struct error *error);
/* The same rule for a name of another kind, such as "heap". */
int name_check(const char *name, const char *kind, int length_max, struct error *error);
