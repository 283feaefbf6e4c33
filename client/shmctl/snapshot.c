/* SPDX-License-Identifier: MIT */

/* Copies the rows of the daemon's listings, whose strings last only for a callback. */

#include <string.h>

#include "client/shmctl/snapshot.h"

static void *keep(struct snapshot *snapshot, const void *data, size_t size) {
        void *copy = memcpy(or_exit(malloc(size)), data, size);

        ARRAY_APPEND(&snapshot->blocks, copy);
        return copy;
}

/* Points each of the strings, given by their addresses, at a copy. */
#define KEEP_TEXTS(snapshot, ...) keep_texts(snapshot, (const char **[]){ __VA_ARGS__, NULL })

static void keep_texts(struct snapshot *snapshot, const char **const texts[]) {
        for (; *texts; texts++)
                **texts = keep(snapshot, **texts, strlen(**texts) + 1);
}

const struct msg_holder *snapshot_keep_holders(struct snapshot *snapshot,
                                               const struct msg_holder holders[], size_t n) {
        struct msg_holder *copy = n > 0 ? keep(snapshot, holders, n * sizeof(*holders)) : NULL;

        for (size_t i = 0; copy && i < n; i++)
                KEEP_TEXTS(snapshot, &copy[i].name);
        return copy;
}

static int keep_status(const struct msg_status *status, void *userdata) {
        struct snapshot *snapshot = userdata;

        snapshot->status = *status;
        KEEP_TEXTS(snapshot, &snapshot->status.version, &snapshot->status.default_device,
                   &snapshot->status.keeper_version, &snapshot->status.keeper_problem);
        return 0;
}

static int keep_device(const struct msg_device *device, void *userdata) {
        struct snapshot *snapshot = userdata;
        struct msg_device copy = *device;

        KEEP_TEXTS(snapshot, &copy.name, &copy.model, &copy.driver, &copy.route, &copy.problem,
                   &copy.identity);
        ARRAY_APPEND(&snapshot->devices, copy);
        return 0;
}

static int keep_heap(const struct msg_heap *heap, void *userdata) {
        struct snapshot *snapshot = userdata;
        struct msg_heap copy = *heap;

        KEEP_TEXTS(snapshot, &copy.name, &copy.device, &copy.tenant, &copy.readers);
        ARRAY_APPEND(&snapshot->heaps, copy);
        return 0;
}

static int keep_segment(const struct msg_segment_row *row, const struct msg_holder mappers[],
                        void *userdata) {
        struct snapshot *snapshot = userdata;
        struct segment_copy copy = { *row, .mappers = snapshot_keep_holders(snapshot, mappers,
                                                                            row->n_listed) };

        KEEP_TEXTS(snapshot, &copy.row.device, &copy.row.heap);
        ARRAY_APPEND(&snapshot->segments, copy);
        return 0;
}

static int keep_version(const struct msg_set_row *row, const struct msg_holder holders[],
                        void *userdata) {
        struct snapshot *snapshot = userdata;
        struct version_copy copy = { row->id, *row,
                                     snapshot_keep_holders(snapshot, holders, row->n_listed) };

        KEEP_TEXTS(snapshot, &copy.row.name, &copy.row.heap, &copy.row.device,
                   &copy.row.fingerprint, &copy.row.refusal);
        ARRAY_APPEND(&snapshot->versions, copy);
        return 0;
}

static int keep_channel(const struct msg_channel_row *row, const struct msg_end_row listed[],
                        void *userdata) {
        struct snapshot *snapshot = userdata;
        struct channel_copy copy = { *row, .ends.n = row->n_ends };

        if (row->n_ends > 0)
                copy.ends.items = keep(snapshot, listed, row->n_ends * sizeof(*listed));
        ARRAY_FOREACH (end, &copy.ends)
                KEEP_TEXTS(snapshot, &end->name);
        KEEP_TEXTS(snapshot, &copy.row.name, &copy.row.heap, &copy.row.device);
        ARRAY_APPEND(&snapshot->channels, copy);
        return 0;
}

static int compare_heaps(const void *a, const void *b) {
        return strcmp(((const struct msg_heap *)a)->name, ((const struct msg_heap *)b)->name);
}

const struct msg_heap *snapshot_find_heap(const struct snapshot *snapshot, const char *name) {
        return ARRAY_SEARCH(&snapshot->heaps, &(struct msg_heap){ .name = name }, compare_heaps);
}

int snapshot_take(struct snapshot *snapshot, struct shmctl *ctl, unsigned parts) {
        shmc *c = ctl->connection;
        int r = 0;

        /* First, since it may wait for drivers and the others should be close in time. */
        if (parts & SNAPSHOT_DEVICES)
                r = inspect_devices(c, keep_device, snapshot);
        if (r >= 0 && parts & SNAPSHOT_STATUS)
                r = inspect_status(c, keep_status, snapshot);
        if (r >= 0 && parts & SNAPSHOT_HEAPS)
                r = inspect_heap(c, ctl->heap, keep_heap, snapshot);
        if (r >= 0 && parts & SNAPSHOT_SEGMENTS)
                r = inspect_segments(c, ctl->heap, keep_segment, snapshot);
        /* Of all heaps, since a parked set's memory is in another than its own. */
        if (r >= 0 && parts & SNAPSHOT_VERSIONS)
                r = inspect_sets(c, NULL, keep_version, snapshot);
        if (r >= 0 && parts & SNAPSHOT_CHANNELS) {
                r = inspect_channels(c, ctl->heap, keep_channel, snapshot);
                /* A daemon that does not know them has none. */
                r = r == -EOPNOTSUPP ? 0 : r;
        }
        ARRAY_SORT(&snapshot->heaps, compare_heaps);
        return from_library(ctl, r);
}

void snapshot_done(struct snapshot *snapshot) {
        ARRAY_FOREACH (block, &snapshot->blocks)
                free(*block);
        free(snapshot->blocks.items);
        free(snapshot->devices.items);
        free(snapshot->heaps.items);
        free(snapshot->segments.items);
        free(snapshot->versions.items);
        free(snapshot->channels.items);
        *snapshot = (struct snapshot){};
}
