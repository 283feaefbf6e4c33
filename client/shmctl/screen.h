/* SPDX-License-Identifier: MIT */

/* The whole terminal, for a live view. It is put back as it was whenever the process is ended or
 * suspended, even in the middle of a call to the daemon. */

#pragma once

#include "base/error.h"

/* Only if terminal_is_capable(). */
void screen_open(void);
void screen_close(void);

/* Replaces what is shown with as much of @text as fits. It may have colours. */
int screen_draw(const char *text, struct error *error);

enum screen_event {
        SCREEN_TIME_IS_UP,
        SCREEN_NEEDS_DRAWING,
        SCREEN_QUIT,
};

/* @deadline is on CLOCK_MONOTONIC. */
enum screen_event screen_wait(uint64_t deadline);
