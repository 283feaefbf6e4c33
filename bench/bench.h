/* SPDX-License-Identifier: MIT */
#pragma once

/* A benchmark is a TEST() that prints figures, as one JSON object a line, which `./run bench`
 * makes a table of. bench.c has its main(). */

#include "tests/support/harness.h"

/* Whether --full was given. Otherwise it runs at a tiny size, only to show that it works. */
extern bool bench_is_full;
