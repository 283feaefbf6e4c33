/* SPDX-License-Identifier: MIT */

/* The keeper's devices and segments, and what a route has to do for them. */

#pragma once

#include <pthread.h>

#include "hal/ascend/runtime.h"
#include "hal/ascend/ticket.h"
#include "hal/ascend/whitelist.h"
#include "hal/owner.h"

struct ascend_device {
        struct hal_device_info info; /* its granularity is 0 until it has been described */
        struct ascend_ids ids;
        enum ascend_route route;
        bool before_950;
        bool has_ddr; /* and no HBM. Only the runtime would turn one request into the other. */
        bool no_whitelist;
        struct error fabric_refusal; /* its code is 0 if fabric segments can be made */
        _Atomic(struct ascend_segment *) deferred; /* destroyed, but freed only when unused */
};

struct ascend_segment {
        struct ascend_device *device;
        struct ascend_ticket ticket;
        void *address;        /* the keeper's own mapping, to clear and copy through */
        pthread_mutex_t lock; /* over admit(), and nothing else */
        struct ascend_segment *next_deferred;

        /* The VMM routes */
        struct ascend_physical *physical;
        void *reservation;
        uint64_t token; /* what the whitelist goes by */
        uint32_t server;
        struct ascend_whitelist whitelist;

        /* The legacy route */
        struct ascend_ipc_name *names; /* newest first */
};

struct ascend_exporter {
        /* Sets segment->address. After a failure of this or export(), free() cleans up. */
        int (*allocate)(struct ascend_segment *segment, struct error *error);
        /* Completes segment->ticket. */
        int (*export)(struct ascend_segment *segment, struct error *error);
        /* Whitelists @process. @ticket is a copy of the segment's, which this may change. */
        int (*admit)(struct ascend_segment *segment, const struct ascend_process *process,
                     struct ascend_ticket *ticket, struct error *error);
        /* Whether free() could take the memory from under a process. NULL if it never does. */
        bool (*is_needed)(const struct ascend_segment *segment);
        /* Takes every step even if one fails. */
        int (*free)(struct ascend_segment *segment, struct error *error);
};

extern const struct ascend_exporter ascend_vmm_exporter, ascend_legacy_exporter;

int ascend_vmm_granularity(const struct ascend_device *device, uint64_t *ret, struct error *error);
