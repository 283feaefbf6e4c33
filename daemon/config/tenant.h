/* SPDX-License-Identifier: MIT */

/* What an administrator says about a tenant, in the file or in a request. */

#pragma once

#include "base/account.h"
#include "daemon/config/values.h"

#define TENANTS_MAX 4096
#define QUOTAS_MAX 32

struct quota {
        struct hal_name device;
        bool whole_kind;
        struct amount amount;
};

struct tenant_settings {
        struct quota quotas[QUOTAS_MAX];
        size_t n_quotas;         /* with none, it has the host's UserQuota= */
        uint64_t keep_idle_usec; /* 0 for ever */
};

struct quotas_text {
        char text[QUOTAS_MAX * (HAL_NAME_MAX + sizeof("=18446744073709551615"))];
};

/* Adds each DEVICE=SIZE of @text, in place of any earlier one for that device. */
int quotas_parse(const char *text, struct tenant_settings *settings, struct error *error);
/* What quotas_parse() takes, with sizes in bytes. */
struct quotas_text quotas_format(const struct tenant_settings *settings);
/* The device's own, or else its kind's; NULL if there is neither. */
const struct quota *quotas_find(const struct tenant_settings *settings, struct hal_name device);
