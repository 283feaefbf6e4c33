/* SPDX-License-Identifier: MIT */

/* The driver's version.info. It is only shown: routes are chosen by trying them. */

#pragma once

#include "hal/hal.h"

/* 1 to 4 for an Innerversion such as "V100R001C21SPC002B220"; 0 for one before V1; or -EINVAL. */
int ascend_generation(const char *inner_version);
/* Such as "25.0.rc1.1 (V3)", from the version.info that belongs to the library at @hal_path. */
void ascend_describe_driver(const char *hal_path, char ret[HAL_NAME_MAX]);
