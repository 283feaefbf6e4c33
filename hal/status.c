/* SPDX-License-Identifier: MIT */

/* Looks a driver's status up in its table. */

#include <inttypes.h>

#include "hal/status.h"

static __thread int64_t last;

int64_t hal_status_last(void) {
        return last;
}

void hal_status_forget(void) {
        last = 0;
}

int hal_status_check(const struct hal_status table[], const char *function, int64_t status,
                     struct error *error) {
        if (status == 0)
                return 0;
        last = status;
        for (const struct hal_status *s = table; s->name; s++)
                if (s->value == status)
                        return fail(error, -s->errno_value,
                                    "%s failed with code %" PRId64 " (%s)%s%s", function, status,
                                    s->name, *s->advice ? ": " : "", s->advice);
        return fail(error, -EIO, "%s failed with code %" PRId64, function, status);
}
