/* SPDX-License-Identifier: MIT */

/* Turns the status of a driver's call into an errno and a sentence. */

#pragma once

#include "base/error.h"

/* A table of these ends with one that has no name. Any other status is EIO. */
struct hal_status {
        const char *name;
        int64_t value;
        int errno_value;
        const char *advice; /* what a person should know; may be empty */
};

/* 0 if @status is. Otherwise a negative errno, and a sentence with @function and @status. */
int hal_status_check(const struct hal_status table[], const char *function, int64_t status,
                     struct error *error);

/* The last status but 0 that this thread has checked since it was told to forget, or 0. */
int64_t hal_status_last(void);
void hal_status_forget(void);

/* For one of several steps that are all taken: *@r and @error keep the first failure. */
static inline void hal_status_keep_first(const struct hal_status table[], const char *function,
                                         int64_t status, int *r, struct error *error) {
        if (*r >= 0)
                *r = hal_status_check(table, function, status, error);
}
