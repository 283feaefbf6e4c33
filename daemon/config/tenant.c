/* SPDX-License-Identifier: MIT */

/* Parses, writes and looks up a tenant's quotas. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "daemon/config/tenant.h"

#define QUOTA_TEXT_MAX 128

static size_t find(const struct tenant_settings *settings, struct hal_name device,
                   bool whole_kind) {
        size_t i = 0;

        for (; i < settings->n_quotas; i++) {
                const struct quota *quota = &settings->quotas[i];

                if (quota->device.kind == device.kind && quota->whole_kind == whole_kind &&
                    (whole_kind || quota->device.number == device.number))
                        break;
        }
        return i;
}

const struct quota *quotas_find(const struct tenant_settings *settings, struct hal_name device) {
        size_t i = find(settings, device, false);

        if (i == settings->n_quotas)
                i = find(settings, device, true);
        return i < settings->n_quotas ? &settings->quotas[i] : NULL;
}

/* A size may have a space before its unit, so a quota goes on up to the word with the next '='. */
static size_t measure_quota(const char *text) {
        size_t length = strcspn(text, LIST_SEPARATORS);

        for (;;) {
                const char *word = text + length + strspn(text + length, LIST_SEPARATORS);
                size_t n = strcspn(word, LIST_SEPARATORS);

                if (n == 0 || memchr(word, '=', n))
                        return length;
                length = (size_t)(word - text) + n;
        }
}

static int parse_quota(const char *text, size_t length, struct quota *ret, struct error *error) {
        char device[QUOTA_TEXT_MAX], *size;

        snprintf(device, sizeof(device), "%.*s", (int)min_u64(length, sizeof(device)), text);
        size = strchr(device, '=');
        if (!size || length >= sizeof(device))
                return fail(error, -EINVAL,
                            "\"%.64s\" is not a quota: write DEVICE=SIZE, as in host=8G", device);
        *size++ = '\0';
        return config_parse_device(device, &ret->device, &ret->whole_kind, error)
                       ?: config_parse_amount(size, &ret->amount, error);
}

int quotas_parse(const char *text, struct tenant_settings *settings, struct error *error) {
        for (size_t length; *(text += strspn(text, LIST_SEPARATORS)); text += length) {
                struct quota quota = {};
                size_t place;
                int r;

                length = measure_quota(text);
                r = parse_quota(text, length, &quota, error);
                if (r < 0)
                        return r;
                place = find(settings, quota.device, quota.whole_kind);
                if (place == QUOTAS_MAX)
                        return fail(error, -E2BIG,
                                    "a tenant can have %d quotas: one for a kind, such as cuda=8G, "
                                    "holds for each of its cards",
                                    QUOTAS_MAX);
                settings->quotas[place] = quota;
                settings->n_quotas += place == settings->n_quotas;
        }
        return 0;
}

struct quotas_text quotas_format(const struct tenant_settings *settings) {
        struct quotas_text result = {};

        for (size_t i = 0; i < settings->n_quotas; i++) {
                const struct quota *quota = &settings->quotas[i];
                size_t length = strlen(result.text);
                char device[HAL_NAME_MAX], size[24];

                hal_name_format(quota->device, device);
                if (quota->amount.unit == AMOUNT_PPM)
                        snprintf(size, sizeof(size), "%g%%", (double)quota->amount.value / 10000);
                else
                        snprintf(size, sizeof(size), "%" PRIu64, quota->amount.value);
                snprintf(result.text + length, sizeof(result.text) - length, "%s%s=%s",
                         i > 0 ? " " : "",
                         quota->whole_kind ? hal_kind_name(quota->device.kind) : device, size);
        }
        return result;
}
