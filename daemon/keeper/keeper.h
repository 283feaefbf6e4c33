/* SPDX-License-Identifier: MIT */

/*
 * The keeper holds everything that has to outlive the front end: segments, the clients' lifelines
 * and the saved state. It has no policy and reads nothing that a client wrote.
 *
 * It lives as long as its process. Threads may be stuck in a driver when that ends, so nothing here
 * is ever freed as a whole.
 */

#pragma once

#include "base/tree.h"
#include "daemon/common/worker.h"
#include "daemon/config/config.h"
#include "daemon/keeper/link.h"

/* The kinds of work. A device has a worker for each, so that quick work never queues behind slow
 * work. */
enum lane {
        LANE_ADMIT,
        LANE_SMALL,
        LANE_LARGE,
        LANE_QUERY,
        LANE_BACK,
        N_LANES
};

struct kept_device {
        struct list link;
        struct keeper *keeper;
        const struct hal_owner *owner;
        char name[HAL_NAME_MAX];
        struct device_config config;
        uint32_t state; /* PROTO_DEVICE_* */
        struct worker workers[N_LANES];

        /* The opening job's until the state changes. */
        struct job opening;
        int result;
        struct error error;
        struct hal_device *hal;
        struct hal_device_info info;
};

struct kept_kind {
        struct keeper *keeper;
        struct device_config config;
        bool is_enumerated;
        struct worker worker;

        /* The enumerating job's until it has finished. */
        struct job enumerating;
        int result;
        struct error error;
        unsigned numbers[HAL_DEVICES_MAX];
};

struct kept_client {
        struct tree_node node;
        pid_t pid;
        int lifeline, pidfd;
};

struct keeper {
        const struct config *config;
        sd_event *event;
        struct completions completions;
        bool is_private; /* ends with its front end */

        struct kept_kind kinds[HAL_N_KINDS];
        struct list devices;
        struct tree segments, clients;
        int state_fd;

        struct link link;
        uint64_t n_front_ends; /* that got as far as attaching */
        uint64_t next_client;  /* that the inventory goes on from */
};
