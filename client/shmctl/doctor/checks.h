/* SPDX-License-Identifier: MIT */

/* The checks, in the order in which they run. Each reports its findings, and leaves in the
 * examination what later ones need. None changes anything. */

#pragma once

#include "client/shmctl/doctor/exam.h"

void check_socket(struct examination *exam);
void check_units(struct examination *exam);
void check_keeper(struct examination *exam);
void check_configuration(struct examination *exam);
void check_devices(struct examination *exam);
void check_sets(struct examination *exam);
void check_drivers(struct examination *exam);
void check_permissions(struct examination *exam);
void check_namespaces(struct examination *exam);
void check_limits(struct examination *exam);
