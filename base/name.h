/* SPDX-License-Identifier: MIT */

/* The names that administrators give to heaps and tenants. */

#pragma once

#include "base/error.h"

#define TENANT_PREFIX "tenant:"
#define TENANT_NAME_MAX 63

/* The name in "tenant:NAME", or NULL if @text is not of that form. */
const char *account_as_tenant(const char *text);
int tenant_name_check(const char *name, struct error *error);
/* The same rule for a name of another kind, such as "heap". */
int name_check(const char *name, const char *kind, int length_max, struct error *error);
