/* SPDX-License-Identifier: MIT */

/* What a host segment is: plain data, which the keeper carries over its upgrade. */

#pragma once

#include <stdbool.h>
#include <stdint.h>

struct host_segment {
        int fd;
        uint64_t size;
        bool backed;
};
