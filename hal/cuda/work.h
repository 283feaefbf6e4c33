/* SPDX-License-Identifier: MIT */

/* Waiting for the application's work on a card, without spoiling a graph that it is capturing. */

#pragma once

#include "hal/hal.h"

/* As in hal_user. */
int cuda_finish(unsigned local, void *stream, struct error *error);
void cuda_note_stream(unsigned local, void *stream);
