/* SPDX-License-Identifier: MIT */

/* Checks the names of heaps and tenants. */

#include <string.h>

#include "base/name.h"

const char *account_as_tenant(const char *text) {
        size_t length = strlen(TENANT_PREFIX);

        return strncmp(text, TENANT_PREFIX, length) == 0 ? text + length : NULL;
}

int name_check(const char *name, const char *kind, int length_max, struct error *error) {
        size_t length = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                     "0123456789._-");

        if (length == 0 || length > (size_t)length_max || name[length] || strchr("._-", name[0]))
                return fail(error, -EINVAL,
                            "\"%.80s\" is not a %s name: use up to %d letters, digits, '.', '_' "
                            "and '-', starting with a letter or digit",
                            name, kind, length_max);
        return 0;
}

int tenant_name_check(const char *name, struct error *error) {
        return name_check(name, "tenant", TENANT_NAME_MAX, error);
}
