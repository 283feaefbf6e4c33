/* SPDX-License-Identifier: MIT */

/* The keeper's segments, and the work that a device's workers do on them. */

#pragma once

#include "daemon/keeper/canary.h"
#include "daemon/keeper/keeper.h"

struct kept_segment {
        struct tree_node node;
        struct kept_device *device;
        struct canary_target target; /* its segment is NULL until creation has succeeded */
        uint32_t uid;                /* whose allocation caused it */
        unsigned n_tasks, n_clears;  /* on a worker */
        struct task *destroying;     /* runs when the others have finished */
};

struct task;

/* A kind of request. Handlers fail into the task's error. */
struct operation {
        uint16_t type;
        /* Checks the request, and ends with task_set_lane(). */
        int (*prepare)(struct task *task, struct wire *payload);
        int (*perform)(struct task *task);                      /* on the worker */
        void (*put_reply)(struct task *task, struct wire *out); /* may be NULL */
};

/* A request on its way through a worker. */
struct task {
        struct job job;
        struct keeper *keeper;
        const struct operation *operation;
        struct ticket ticket;
        struct kept_device *device;
        struct kept_segment *segment;
        struct worker *worker;

        bool wants_handle, fabric, sealable, backed;
        bool in_use; /* clients may still have the segment mapped, since the keeper is stopping */
        struct hal_peer peer;
        int pidfd;             /* the peer's, or -1 */
        uint64_t offset, size; /* the first is also how far a new segment is backed */
        uint64_t spare;
        uint64_t *to_seal; /* segments, up to a 0 */
        size_t n_sealed;

        int result;
        struct error error;
        struct hal_segment *created;
        struct keeper_handle handle, fabric_handle;
        struct keeper_damage damage;
};

/* NULL without memory. */
struct task *task_new(struct keeper *keeper, const struct operation *operation,
                      const struct ticket *ticket);
void task_free(struct task *task);
/* Sets its segment and device. -ESTALE if that is being destroyed, or with @created still made. */
int task_set_segment(struct task *task, uint64_t id, bool created);
int task_set_lane(struct task *task, enum lane lane);
/* For a prepared one, which answers its ticket in the end and frees itself. */
void task_start(struct task *task);
