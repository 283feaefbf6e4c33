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

/* A request on its way through a worker. */
struct task {
        struct job job;
        struct tree_node node; /* while it waits for a turn at backing */
        struct ticket ticket;
        struct kept_device *device;
        struct kept_segment *segment;
        struct worker *worker;

        bool wants_handle, fabric, sealable, backed, in_use;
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

/* -ESTALE if it is being destroyed, or with @created if it is still being made. */
int kept_segment_find(struct keeper *keeper, uint64_t id, bool created, struct kept_segment **ret,
                      struct error *error);

/* The caller fills in what the ticket's type needs, and submits it. It then answers the ticket, and
 * frees itself. */
int task_new(const struct ticket *ticket, struct kept_device *device, enum lane lane,
             struct task **ret, struct error *error);
void task_submit(struct task *task);
