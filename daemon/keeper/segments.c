/* SPDX-License-Identifier: MIT */

/* Requests about segments, each of which becomes a task. */

#include <fcntl.h>
#include <inttypes.h>

#include "base/clock.h"
#include "daemon/common/process.h"
#include "daemon/keeper/devices.h"
#include "daemon/keeper/segments.h"
#include "daemon/keeper/task.h"

/* Up to these sizes, work counts as small. Making memory is much cheaper than wiping it. */
#define SMALL_CREATE_MAX (64 * MIB)
#define SMALL_WIPE_MAX (8 * MIB)
#define SEGMENTS_PER_EVENT (LINK_PAYLOAD_MAX / 16)

static enum lane lane_to_create(uint64_t size) {
        return size > SMALL_CREATE_MAX ? LANE_LARGE : LANE_SMALL;
}

static enum lane lane_to_wipe(uint64_t size) {
        return size > SMALL_WIPE_MAX ? LANE_LARGE : LANE_SMALL;
}

static int fail_malformed(struct error *error) {
        return fail(error, -EINVAL, "the keeper was sent a malformed request");
}

/* Segments must leave enough descriptors for new clients, and for the next front end. */
static int check_descriptors(struct keeper *keeper, struct kept_device *device,
                             struct error *error) {
        uint64_t limit = process_fd_limit(), spare = max_u64(limit / 8, 24);

        if (device->info.features & HAL_ADMITS_PROCESSES ||
            keeper->segments.n_nodes + 2 * keeper->clients.n_nodes + spare < limit)
                return 0;
        return fail(error, -EMFILE,
                    "shmd's keeper holds %zu segments, all that its descriptor limit allows "
                    "(RLIMIT_NOFILE is %" PRIu64
                    "): raise LimitNOFILE=, or use fewer dedicated and guarded buffers",
                    keeper->segments.n_nodes, limit);
}

static int request_create(struct keeper *keeper, const struct ticket *ticket, struct wire *payload,
                          struct error *error) {
        CLEANUP_FREE struct kept_segment *segment = malloc(sizeof(*segment));
        struct keeper_create request = {};
        struct kept_device *device;
        struct task *task;
        int r;

        if (!segment)
                return fail_oom(error);
        if (wire_record(payload, keeper_create, &request) < 0 ||
            tree_find(&keeper->segments, request.segment) ||
            !range_within(request.canary.offset, request.canary.size, request.size))
                return fail_malformed(error);
        r = kept_device_find(keeper, request.device, &device, error);
        if (r >= 0)
                r = check_descriptors(keeper, device, error);
        if (r < 0)
                return r;
        request.backed &= device->owner->back != NULL;
        r = request.backed ? worker_start(&device->workers[LANE_BACK], "the keeper", error) : 0;
        if (r >= 0)
                r = task_new(ticket, device, lane_to_create(request.size), &task, error);
        if (r < 0)
                return r;

        *segment = (struct kept_segment){ .node.key = request.segment,
                                          .device = device,
                                          .uid = request.uid,
                                          .target = { .owner = device->owner,
                                                      .segment_size = request.size,
                                                      .canary = request.canary } };
        tree_insert(&keeper->segments, &segment->node);
        task->segment = TAKE(segment);
        task->wants_handle = request.wants_handle;
        task->fabric = request.fabric;
        task->sealable = request.sealable;
        task->backed = request.backed;
        task->spare = request.spare;
        task_submit(task);
        return 0;
}

static int request_share(struct keeper *keeper, const struct ticket *ticket, struct wire *payload,
                         struct error *error) {
        struct kept_segment *segment;
        struct keeper_share request;
        struct kept_client *client;
        struct task *task;
        int r;

        if (wire_record(payload, keeper_share, &request) < 0)
                return fail_malformed(error);
        client = TREE_FIND(&keeper->clients, request.client, struct kept_client);
        if (!client)
                return fail(error, -ESTALE, "the keeper does not know this client");
        r = kept_segment_find(keeper, request.segment, true, &segment, error);
        if (r >= 0)
                r = task_new(ticket, segment->device, LANE_ADMIT, &task, error);
        if (r < 0)
                return r;

        task->segment = segment;
        if (segment->device->info.features & HAL_ADMITS_PROCESSES)
                task->pidfd = fcntl(client->pidfd, F_DUPFD_CLOEXEC, 3);
        task->peer = (struct hal_peer){ .pid = client->pid, .writable = request.writable };
        task_submit(task);
        return 0;
}

/* A clear of @range, or a check. */
static int request_access(struct keeper *keeper, const struct ticket *ticket,
                          const struct keeper_range *range, struct error *error) {
        struct kept_segment *segment;
        struct task *task;
        uint64_t effort;
        int r;

        r = kept_segment_find(keeper, range->segment, true, &segment, error);
        if (r < 0)
                return r;
        if (!range_within(range->offset, range->size, segment->target.segment_size))
                return fail_malformed(error);
        effort = range->size ?: segment->target.segment_size - segment->target.canary.size;
        r = task_new(ticket, segment->device, lane_to_wipe(effort), &task, error);
        if (r < 0)
                return r;

        task->segment = segment;
        task->offset = range->offset;
        task->size = range->size;
        task_submit(task);
        return 0;
}

static int request_destroy(struct keeper *keeper, const struct ticket *ticket, uint64_t id,
                           bool in_use, struct error *error) {
        struct kept_segment *segment;
        struct task *task;
        int r;

        r = kept_segment_find(keeper, id, false, &segment, error);
        if (r >= 0)
                r = task_new(ticket, segment->device, lane_to_wipe(segment->target.segment_size),
                             &task, error);
        if (r < 0)
                return r;

        task->segment = segment;
        task->in_use = in_use;
        segment->destroying = task;
        if (segment->n_tasks == 0)
                task_submit(task);
        return 0;
}

static int request_seal(struct keeper *keeper, const struct ticket *ticket, struct wire *payload,
                        struct error *error) {
        int r, n = wire_count_records(payload);
        CLEANUP_FREE uint64_t *ids = n > 0 ? calloc((size_t)n + 1, sizeof(*ids)) : NULL;
        struct kept_device *device = NULL;
        struct task *task;
        uint64_t size = 0;

        if (!ids)
                return n > 0 ? fail_oom(error) : fail_malformed(error);
        for (int i = 0; i < n; i++) {
                struct kept_segment *segment;
                struct msg_number id;

                wire_record(payload, msg_number, &id);
                r = kept_segment_find(keeper, id.value, true, &segment, error);
                if (r < 0)
                        return r;
                if (!segment->device->owner->seal || (device && segment->device != device))
                        return fail_malformed(error);
                device = segment->device;
                size += segment->target.segment_size;
                ids[i] = id.value;
        }

        r = task_new(ticket, device, lane_to_create(size), &task, error);
        if (r < 0)
                return r;
        task->to_seal = TAKE(ids);
        task->job.finish(&task->job); /* which starts on the first */
        return 0;
}

static int request_query(struct keeper *keeper, const struct ticket *ticket, struct wire *payload,
                         struct error *error) {
        struct kept_device *device;
        struct msg_text name;
        struct task *task;
        int r;

        wire_record(payload, msg_text, &name);
        r = kept_device_find(keeper, name.value, &device, error);
        if (r >= 0)
                r = task_new(ticket, device, LANE_QUERY, &task, error);
        if (r < 0)
                return r;
        task_submit(task);
        return 0;
}

int segments_request(struct keeper *keeper, const struct ticket *ticket, struct wire *payload,
                     struct error *error) {
        struct keeper_range range;
        struct msg_number id;

        switch (ticket->type) {
        case KEEPER_CREATE:
                return request_create(keeper, ticket, payload, error);
        case KEEPER_SHARE:
                return request_share(keeper, ticket, payload, error);
        case KEEPER_CLEAR:
                if (wire_record(payload, keeper_range, &range) < 0 || range.size == 0)
                        return fail_malformed(error);
                return request_access(keeper, ticket, &range, error);
        case KEEPER_CHECK:
                wire_record(payload, msg_number, &id);
                return request_access(keeper, ticket, &(struct keeper_range){ .segment = id.value },
                                      error);
        case KEEPER_DESTROY:
                wire_record(payload, msg_number, &id);
                return request_destroy(keeper, ticket, id.value, false, error);
        case KEEPER_SEAL:
                return request_seal(keeper, ticket, payload, error);
        case KEEPER_QUERY:
                return request_query(keeper, ticket, payload, error);
        default:
                return fail(error, -EOPNOTSUPP,
                            "the running keeper is too old for request %u/%u: stop shmd and start "
                            "it again when its buffers can be spared",
                            PACKET_FAMILY(ticket->type), PACKET_ID(ticket->type));
        }
}

void segments_announce(struct keeper *keeper) {
        struct packet *packet = NULL;
        size_t n = 0;

        TREE_FOREACH (struct kept_segment, segment, &keeper->segments) {
                if (segment->destroying)
                        continue;
                if (n++ % SEGMENTS_PER_EVENT == 0) {
                        link_send(&keeper->link, packet);
                        packet = link_event(&keeper->link, KEEPER_SEGMENTS);
                }
                if (packet)
                        wire_put(&packet->wire, keeper_segment, segment->node.key,
                                 segment->n_clears > 0);
        }
        link_send(&keeper->link, packet);
}

void segments_destroy_all(struct keeper *keeper, uint64_t deadline) {
        struct ticket ticket = { .type = KEEPER_DESTROY };
        struct error ignored;

        TREE_FOREACH (struct kept_segment, segment, &keeper->segments)
                request_destroy(keeper, &ticket, segment->node.key, true, &ignored);
        while (keeper->segments.n_nodes > 0 && now_usec() < deadline)
                completions_wait(&keeper->completions, deadline);
}
