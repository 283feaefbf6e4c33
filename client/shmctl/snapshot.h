/* SPDX-License-Identifier: MIT */

/* Copies of the daemon's listings, for verbs that relate one to another. The daemon goes on working
 * meanwhile, so they need not agree with each other. */

#pragma once

#include "client/shmctl/array.h"
#include "client/shmctl/shmctl.h"

enum {
        SNAPSHOT_STATUS = 1 << 0,
        SNAPSHOT_DEVICES = 1 << 1,
        SNAPSHOT_HEAPS = 1 << 2,
        SNAPSHOT_SEGMENTS = 1 << 3,
        SNAPSHOT_VERSIONS = 1 << 4,
        SNAPSHOT_CHANNELS = 1 << 5,
};

struct segment_copy {
        struct msg_segment_row row;
        const struct msg_holder *mappers;
        uint64_t taken; /* how much of it shares.c has accounted for */
};

struct version_copy {
        uint64_t id;
        struct msg_set_row row;
        const struct msg_holder *holders;
};

struct channel_copy {
        struct msg_channel_row row;
        ARRAY_OF(struct msg_end_row) ends;
};

struct snapshot {
        struct msg_status status;
        ARRAY_OF(struct msg_device) devices;
        ARRAY_OF(struct msg_heap) heaps; /* by name */
        ARRAY_OF(struct segment_copy) segments;
        ARRAY_OF(struct version_copy) versions;
        ARRAY_OF(struct channel_copy) channels;

        ARRAY_OF(void *) blocks; /* that the above point into */
};

/* Fills @parts of a zeroed snapshot, with only ctl->heap's rows if that is set. */
int snapshot_take(struct snapshot *snapshot, struct shmctl *ctl, unsigned parts);
/* Leaves it zeroed. */
void snapshot_done(struct snapshot *snapshot);

/* Whether its sizes mean something now. */
static inline bool device_has_figures(const struct msg_device *device) {
        return device->state == PROTO_DEVICE_READY ||
               (device->state == PROTO_DEVICE_DRAINING && device->total > 0);
}

static inline const char *device_state_name(uint32_t state) {
        static const char *const names[] = { "opening", "ready", "failed", "draining", "off" };

        return names[state < ARRAY_SIZE(names) ? state : PROTO_DEVICE_FAILED];
}

/* A copy that lasts as long as the snapshot. */
const struct msg_holder *snapshot_keep_holders(struct snapshot *snapshot,
                                               const struct msg_holder holders[], size_t n);

/* These give NULL for what the snapshot lacks. */
const struct msg_heap *snapshot_find_heap(const struct snapshot *snapshot, const char *name);

static inline struct segment_copy *snapshot_find_segment(struct snapshot *snapshot, uint64_t id) {
        return ARRAY_SEARCH(&snapshot->segments, &id, compare_first_u64);
}

static inline const struct version_copy *snapshot_find_version(const struct snapshot *snapshot,
                                                               uint64_t id) {
        return ARRAY_SEARCH(&snapshot->versions, &id, compare_first_u64);
}

static inline const struct channel_copy *snapshot_find_channel(const struct snapshot *snapshot,
                                                               uint64_t id) {
        return ARRAY_SEARCH(&snapshot->channels, &id, compare_first_u64);
}
