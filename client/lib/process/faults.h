/* SPDX-License-Identifier: MIT */

/* Reporting which buffer a segmentation fault hit. */
#pragma once

void faults_start_reporting(void);
