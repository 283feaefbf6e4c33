/* SPDX-License-Identifier: MIT */

/* The requests that need a device: how each is checked, carried out and answered. */

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>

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

static int share(struct task *task, struct hal_segment *segment, const struct hal_peer *peer,
                 struct keeper_handle *ret) {
        int r = task->device->owner->share(segment, peer, &ret->handle, &task->error);

        ret->present = r >= 0;
        ret->has_fd = r >= 0 && ret->handle.fd >= 0;
        return r;
}

static int prepare_create(struct task *task, struct wire *payload) {
        struct keeper_create request = {};
        struct keeper *keeper = task->keeper;
        int r;

        if (wire_record(payload, keeper_create, &request) < 0 ||
            tree_find(&keeper->segments, request.segment) ||
            !range_within(request.canary.offset, request.canary.size, request.size))
                return fail_malformed(&task->error);
        r = kept_device_find(keeper, request.device, &task->device, &task->error);
        if (r >= 0)
                r = check_descriptors(keeper, task->device, &task->error);
        task->backed = r >= 0 && request.backed && task->device->owner->back;
        if (task->backed)
                r = worker_start(&task->device->workers[LANE_BACK], "the keeper", &task->error);
        if (r >= 0)
                r = task_set_lane(task, lane_to_create(request.size));
        if (r < 0)
                return r;

        task->segment = malloc(sizeof(*task->segment));
        if (!task->segment)
                return fail_oom(&task->error);
        *task->segment = (struct kept_segment){ .node.key = request.segment,
                                                .device = task->device,
                                                .uid = request.uid,
                                                .target = { .owner = task->device->owner,
                                                            .segment_size = request.size,
                                                            .canary = request.canary } };
        tree_insert(&keeper->segments, &task->segment->node);
        task->wants_handle = request.wants_handle;
        task->fabric = request.fabric;
        task->sealable = request.sealable;
        task->spare = request.spare;
        return 0;
}

static int perform_create(struct task *task) {
        struct canary_target target = task->segment->target;
        struct error ignored;
        int r;

        r = target.owner->create(task->device->hal, target.segment_size, task->fabric,
                                 &target.segment, &task->error);
        if (r < 0)
                return r;

        r = canary_write(&target, &task->error);
        if (r >= 0 && target.owner->seal && !task->sealable)
                r = target.owner->seal(target.segment, false, &task->error);
        if (r >= 0 && task->fabric)
                r = share(task, target.segment, NULL, &task->fabric_handle);
        if (r < 0) {
                target.owner->destroy(target.segment, false, &ignored);
                return r;
        }

        /* Only saves a round trip, so it may fail. */
        if (task->wants_handle && !(task->device->info.features & HAL_ADMITS_PROCESSES))
                share(task, target.segment, &(struct hal_peer){ .writable = true }, &task->handle);
        task->created = target.segment;
        return 0;
}

static void put_handles(struct task *task, struct wire *out) {
        wire_record(out, keeper_handle, &task->handle);
        if (task->ticket.type == KEEPER_CREATE)
                wire_record(out, keeper_handle, &task->fabric_handle);
}

static int prepare_share(struct task *task, struct wire *payload) {
        struct keeper_share request;
        struct kept_client *client;

        if (wire_record(payload, keeper_share, &request) < 0)
                return fail_malformed(&task->error);
        client = TREE_FIND(&task->keeper->clients, request.client, struct kept_client);
        if (!client)
                return fail(&task->error, -ESTALE, "the keeper does not know this client");
        if (task_set_segment(task, request.segment, true) < 0)
                return task->error.code;
        if (task->device->info.features & HAL_ADMITS_PROCESSES)
                task->pidfd = fcntl(client->pidfd, F_DUPFD_CLOEXEC, 3);
        task->peer = (struct hal_peer){ .pid = client->pid, .writable = request.writable };
        return task_set_lane(task, LANE_ADMIT);
}

static int perform_share(struct task *task) {
        /* This may have queued for long, and a whitelist must not get a reused pid. */
        if (poll(&(struct pollfd){ .fd = task->pidfd, .events = POLLIN }, 1, 0) > 0)
                return fail(&task->error, -ESTALE, "the client has exited");
        return share(task, task->segment->target.segment, &task->peer, &task->handle);
}

static int prepare_clear(struct task *task, struct wire *payload) {
        struct keeper_range range;

        if (wire_record(payload, keeper_range, &range) < 0 || range.size == 0)
                return fail_malformed(&task->error);
        if (task_set_segment(task, range.segment, true) < 0)
                return task->error.code;
        if (!range_within(range.offset, range.size, task->segment->target.segment_size))
                return fail_malformed(&task->error);
        task->offset = range.offset;
        task->size = range.size;
        return task_set_lane(task, lane_to_wipe(range.size));
}

static int perform_clear(struct task *task) {
        return task->device->owner->transfer(
                task->segment->target.segment,
                HAL_TRANSFER(HAL_CLEAR, task->offset, task->size, NULL), &task->error);
}

static uint64_t read_id(struct wire *payload) {
        struct msg_number id;

        wire_record(payload, msg_number, &id);
        return id.value;
}

static int prepare_check(struct task *task, struct wire *payload) {
        const struct canary_target *target;

        if (task_set_segment(task, read_id(payload), true) < 0)
                return task->error.code;
        target = &task->segment->target;
        return task_set_lane(task, lane_to_wipe(target->segment_size - target->canary.size));
}

static int perform_check(struct task *task) {
        return canary_check(&task->segment->target, &task->damage, &task->error);
}

static void put_damage(struct task *task, struct wire *out) {
        wire_record(out, keeper_damage, &task->damage);
}

static int choose_to_destroy(struct task *task, uint64_t id) {
        return task_set_segment(task, id, false)
                       ?: task_set_lane(task, lane_to_wipe(task->segment->target.segment_size));
}

static int prepare_destroy(struct task *task, struct wire *payload) {
        return choose_to_destroy(task, read_id(payload));
}

static int perform_destroy(struct task *task) {
        const struct canary_target *target = &task->segment->target;
        int checked = 0;

        if (!target->segment)
                return 0;
        if (!task->in_use)
                checked = canary_check(target, &task->damage, &task->error);
        return target->owner->destroy(target->segment, task->in_use, &task->error) ?: checked;
}

static int prepare_seal(struct task *task, struct wire *payload) {
        const struct kept_device *first = NULL;
        int n = wire_count_records(payload);
        uint64_t size = 0;

        if (n <= 0)
                return fail_malformed(&task->error);
        task->to_seal = calloc((size_t)n + 1, sizeof(*task->to_seal));
        if (!task->to_seal)
                return fail_oom(&task->error);
        for (int i = 0; i < n; i++) {
                task->to_seal[i] = read_id(payload);
                if (task_set_segment(task, task->to_seal[i], true) < 0)
                        return task->error.code;
                first = first ?: task->device;
                if (!first->owner->seal || task->device != first)
                        return fail_malformed(&task->error);
                size += task->segment->target.segment_size;
        }
        return task_set_segment(task, task->to_seal[task->n_sealed++], true)
                       ?: task_set_lane(task, lane_to_create(size));
}

static int perform_seal(struct task *task) {
        return task->device->owner->seal(task->segment->target.segment, true, &task->error);
}

static int prepare_query(struct task *task, struct wire *payload) {
        struct msg_text name;

        wire_record(payload, msg_text, &name);
        return kept_device_find(task->keeper, name.value, &task->device, &task->error)
                       ?: task_set_lane(task, LANE_QUERY);
}

static int perform_query(struct task *task) {
        return task->device->owner->get_free(task->device->hal, &task->size, &task->error);
}

static void put_free(struct task *task, struct wire *out) {
        kept_device_announce(task->device); /* its node's permissions may have changed */
        wire_put(out, msg_number, task->size);
}

static const struct operation operations[] = {
        { KEEPER_CREATE, prepare_create, perform_create, put_handles },
        { KEEPER_SHARE, prepare_share, perform_share, put_handles },
        { KEEPER_CLEAR, prepare_clear, perform_clear, NULL },
        { KEEPER_CHECK, prepare_check, perform_check, put_damage },
        { KEEPER_DESTROY, prepare_destroy, perform_destroy, put_damage },
        { KEEPER_SEAL, prepare_seal, perform_seal, NULL },
        { KEEPER_QUERY, prepare_query, perform_query, put_free },
};

static const struct operation *find_operation(uint16_t type) {
        for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
                if (operations[i].type == type)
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
        if (operation->prepare(task, payload) < 0) {
                *error = task->error;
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

        TREE_FOREACH (struct kept_segment, segment, &keeper->segments) {
                struct task *task = task_new(keeper, find_operation(KEEPER_DESTROY), &ticket);

                if (!task)
                        break;
                task->in_use = true;
                if (choose_to_destroy(task, segment->node.key) >= 0)
                        task_start(task);
                else
                        task_free(task);
        }
        while (keeper->segments.n_nodes > 0 && now_usec() < deadline)
                completions_wait(&keeper->completions, deadline);
}
