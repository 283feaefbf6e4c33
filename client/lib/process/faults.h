/* SPDX-License-Identifier: MIT */

/* Reporting which buffer a segmentation fault hit. */
#pragma once

#include <stdbool.h>

/* The environment has the last word. */
bool faults_are_wanted(bool by_default);
void faults_start_reporting(void);
