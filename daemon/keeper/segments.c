/* SPDX-License-Identifier: MIT */

/* The requests that need a device: how each is checked and answered. */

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

static int find_device(struct task *task, const char *name, struct error *error) {
        task->job.device = kept_device_find(task->keeper, name);
        if (!task->job.device)
                return fail(error, -ENODEV, "the keeper has no device %.64s", name);
        return 0;
}

static int prepare_create(struct task *task, struct wire *payload, struct error *error) {
        struct keeper_create request = {};
        struct keeper *keeper = task->keeper;
        struct work *work = &task->job.work;
        struct kept_device *device;
        int r;

        if (wire_record(payload, keeper_create, &request) < 0 ||
            tree_find(&keeper->segments, request.segment) ||
            !range_within(request.canary.offset, request.canary.size, request.size))
                return fail_malformed(error);
        r = find_device(task, request.device, error);
        if (r < 0)
                return r;
        device = task->job.device;
        r = kept_device_check(device, error) ?: check_descriptors(keeper, device, error);
        /* It was planned before a loss, and would count as lost though it has memory. */
        if (r >= 0 && request.segment <= device->lost_up_to)
                r = fail(error, -ESTALE, "%s", device->loss.text);
        task->is_backed = request.backed && device->owner->back;
        if (r >= 0 && task->is_backed)
                r = worker_start(&device->workers[LANE_BACK], "the keeper", error);
        if (r < 0)
                return r;

        task->segment = malloc(sizeof(*task->segment));
        if (!task->segment)
                return fail_oom(error);
        *task->segment = (struct kept_segment){ .node.key = request.segment,
                                                .device = device,
                                                .size = request.size,
                                                .canary = request.canary,
                                                .uid = request.uid };
        tree_insert(&keeper->segments, &task->segment->node);
        task->job.lane = lane_to_create(request.size);
        work->wants_handle =
                request.wants_handle && !(device->info.features & HAL_ADMITS_PROCESSES);
        work->fabric = request.fabric;
        work->sealable = request.sealable;
        work->spare = request.spare;
        return 0;
}

static void put_handles(struct task *task, struct wire *out) {
        wire_record(out, keeper_handle, &task->job.outcome.handle);
        if (task->ticket.type == KEEPER_CREATE)
                wire_record(out, keeper_handle, &task->job.outcome.fabric_handle);
}

static int prepare_share(struct task *task, struct wire *payload, struct error *error) {
        struct keeper_share request;
        struct kept_client *client;

        if (wire_record(payload, keeper_share, &request) < 0)
                return fail_malformed(error);
        client = TREE_FIND(&task->keeper->clients, request.client, struct kept_client);
        if (!client)
                return fail(error, -ESTALE, "the keeper does not know this client");
        if (task_set_segment(task, request.segment, true, error) < 0)
                return error->code;
        if (task->job.device->info.features & HAL_ADMITS_PROCESSES)
                task->job.pidfd = fcntl(client->pidfd, F_DUPFD_CLOEXEC, 3);
        task->job.work.peer = (struct hal_peer){ .pid = client->pid, .writable = request.writable };
        task->job.lane = LANE_ADMIT;
        return 0;
}

static int prepare_clear(struct task *task, struct wire *payload, struct error *error) {
        struct keeper_range range;

        if (wire_record(payload, keeper_range, &range) < 0 || range.size == 0)
                return fail_malformed(error);
        if (task_set_segment(task, range.segment, true, error) < 0)
                return error->code;
        if (!range_within(range.offset, range.size, task->segment->size))
                return fail_malformed(error);
        task->job.work.offset = range.offset;
        task->job.work.size = range.size;
        task->job.lane = lane_to_wipe(range.size);
        return 0;
}

static int prepare_copy(struct task *task, struct wire *payload, struct error *error) {
        struct keeper_copy *copy = &task->copy;

        if (wire_record(payload, keeper_copy, copy) < 0)
                return fail_malformed(error);
        if (task_set_segment(task, copy->card, true, error) < 0)
                return error->code;
        if (!task->job.device->owner->alloc_pinned || copy->size > task->segment->size ||
            kept_segment_host_fd(task->keeper, copy->host, copy->size) < 0)
                return fail_malformed(error);
        task->job.work.to_card = copy->to_card;
        task->job.lane = LANE_COPY;
        return 0;
}

static uint64_t read_id(struct wire *payload) {
        struct msg_number id;

        wire_record(payload, msg_number, &id);
        return id.value;
}

static int prepare_check(struct task *task, struct wire *payload, struct error *error) {
        if (task_set_segment(task, read_id(payload), true, error) < 0)
                return error->code;
        task->job.lane = lane_to_wipe(task->segment->size - task->segment->canary.size);
        return 0;
}

/* Without this record, the front end takes it that the keeper could not start, and asks again. */
static void put_damage(struct task *task, struct wire *out) {
        if (task->job.has_run || task->job.outcome.error.code == 0)
                wire_record(out, keeper_damage, &task->job.outcome.damage);
}

static int choose_to_destroy(struct task *task, uint64_t id, struct error *error) {
        if (task_set_segment(task, id, false, error) < 0)
                return error->code;
        task->job.lane = lane_to_wipe(task->segment->size);
        return 0;
}

static int prepare_destroy(struct task *task, struct wire *payload, struct error *error) {
        return choose_to_destroy(task, read_id(payload), error);
}

static int prepare_seal(struct task *task, struct wire *payload, struct error *error) {
        const struct kept_device *first = NULL;
        int n = wire_count_records(payload);
        uint64_t size = 0;

        if (n <= 0)
                return fail_malformed(error);
        task->to_seal = calloc((size_t)n + 1, sizeof(*task->to_seal));
        if (!task->to_seal)
                return fail_oom(error);
        for (int i = 0; i < n; i++) {
                task->to_seal[i] = read_id(payload);
                if (task_set_segment(task, task->to_seal[i], true, error) < 0)
                        return error->code;
                first = first ?: task->job.device;
                if (!first->owner->seal || task->job.device != first)
                        return fail_malformed(error);
                size += task->segment->size;
        }
        task->job.lane = lane_to_create(size);
        return task_set_segment(task, task->to_seal[task->n_sealed++], true, error);
}

static int prepare_query(struct task *task, struct wire *payload, struct error *error) {
        struct msg_text name;

        wire_record(payload, msg_text, &name);
        task->job.lane = LANE_QUERY;
        if (find_device(task, name.value, error) < 0)
                return error->code;
        /* A card that is being drained is not opened for a mere question. */
        return task->job.device->n_segments > 0 ? 0 : kept_device_check(task->job.device, error);
}

static void put_free(struct task *task, struct wire *out) {
        if (task->job.outcome.error.code == 0)
                task->job.device->free = task->job.outcome.size;
        kept_device_announce(task->job.device); /* its node's permissions may have changed */
        wire_put(out, msg_number, task->job.outcome.size);
}

static const struct operation operations[] = {
        { KEEPER_CREATE, WORK_CREATE, prepare_create, put_handles },
        { KEEPER_SHARE, WORK_SHARE, prepare_share, put_handles },
        { KEEPER_CLEAR, WORK_CLEAR, prepare_clear, NULL },
        { KEEPER_CHECK, WORK_CHECK, prepare_check, put_damage },
        { KEEPER_DESTROY, WORK_DESTROY, prepare_destroy, put_damage },
        { KEEPER_SEAL, WORK_SEAL, prepare_seal, NULL },
        { KEEPER_QUERY, WORK_QUERY, prepare_query, put_free },
        { KEEPER_COPY, WORK_COPY, prepare_copy, NULL },
};

static const struct operation *find_operation(uint16_t packet) {
        for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
                if (operations[i].packet == packet)
                        return &operations[i];
        return NULL;
}

int segments_request(struct keeper *keeper, const struct ticket *ticket, struct wire *payload,
                     struct error *error) {
        const struct operation *operation = find_operation(ticket->type);
        struct task *task;

        if (!operation)
                return fail(error, -EOPNOTSUPP,
                            "the running keeper is too old for request %u/%u: stop shmd and start "
                            "it again when its buffers can be spared",
                            PACKET_FAMILY(ticket->type), PACKET_ID(ticket->type));
        task = task_new(keeper, operation, ticket);
        if (!task)
                return fail_oom(error);
        if (operation->prepare(task, payload, error) < 0) {
                task_free(task);
                return error->code;
        }
        task_start(task);
        return 0;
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

        TREE_FOREACH (struct kept_segment, segment, &keeper->segments) {
                struct task *task = task_new(keeper, find_operation(KEEPER_DESTROY), &ticket);

                if (!task)
                        break;
                task->job.work.in_use = true;
                if (choose_to_destroy(task, segment->node.key, &ignored) >= 0)
                        task_start(task);
                else
                        task_free(task);
        }
        while (keeper->segments.n_nodes > 0 && now_usec() < deadline)
                completions_wait(&keeper->completions, deadline);
}
