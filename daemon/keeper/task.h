/* SPDX-License-Identifier: MIT */

/* The keeper's segments, and the front end's requests on their way through a device. */

#pragma once

#include "daemon/keeper/devices.h"

struct kept_segment {
        struct tree_node node;
        struct kept_device *device;
        uint64_t hal; /* 0 until creation has succeeded */
        uint64_t size;
        struct keeper_canary canary;
        uint32_t uid;               /* whose allocation caused it */
        unsigned n_tasks, n_clears; /* under way */
        struct task *destroying;    /* runs when the others have finished */
};

/* Its driver process has died. It stays until the front end destroys it. */
static inline bool kept_segment_is_lost(const struct kept_segment *segment) {
        return segment->hal && segment->node.key <= segment->device->lost_up_to;
}

struct task;

/* A kind of request. */
struct operation {
        uint16_t packet;
        uint32_t work;
        /* Checks the request, and fills in the task's device, lane and work. */
        int (*prepare)(struct task *task, struct wire *payload, struct error *error);
        void (*put_reply)(struct task *task, struct wire *out); /* may be NULL */
};

struct task {
        struct device_job job;
        struct keeper *keeper;
        const struct operation *operation;
        struct ticket ticket;
        struct kept_segment *segment;

        bool is_backed;    /* a new segment gets all its pages before the answer */
        uint64_t *to_seal; /* segments, up to a 0 */
        size_t n_sealed;
        struct keeper_copy copy;
};

/* NULL without memory. */
struct task *task_new(struct keeper *keeper, const struct operation *operation,
                      const struct ticket *ticket);
void task_free(struct task *task);
/* Sets its segment and device. -ESTALE if that is being destroyed, or if it is to be @usable and is
 * still being made or is lost. */
int task_set_segment(struct task *task, uint64_t id, bool usable, struct error *error);
/* The file of a host segment, or -1 unless there is one of at least @size bytes. */
int kept_segment_host_fd(const struct keeper *keeper, uint64_t id, uint64_t size);
/* For a prepared one, which answers its ticket in the end and frees itself. */
void task_start(struct task *task);
