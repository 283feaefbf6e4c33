/* SPDX-License-Identifier: MIT */

/* The keeper's segments, and the requests that go to a device's workers. */

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>

#include "base/clock.h"
#include "daemon/keeper/canary.h"
#include "daemon/keeper/keeper.h"
#include "daemon/process.h"

/* Up to these sizes, work counts as small. Making memory is much cheaper than wiping it. */
#define SMALL_CREATE_MAX (64 * MIB)
#define SMALL_WIPE_MAX (8 * MIB)
#define SEGMENTS_PER_EVENT (LINK_PAYLOAD_MAX / 16)

struct kept_segment {
        struct tree_node node;
        struct kept_device *device;
        struct canary_target target; /* its segment is NULL until creation has succeeded */
        unsigned n_tasks, n_clears;  /* on a worker */
        struct task *destroying;     /* runs when the others have finished */
};

/* A request on its way through a worker. */
struct task {
        struct job job;
        struct ticket ticket;
        struct kept_device *device;
        struct kept_segment *segment;
        struct worker *worker;

        bool wants_handle, fabric, sealable, in_use;
        struct hal_peer peer;
        int pidfd; /* the peer's, or -1 */
        uint64_t offset, size;
        uint64_t *to_seal; /* segments, up to a 0 */
        size_t n_sealed;

        int result;
        struct error error;
        struct hal_segment *created;
        struct keeper_handle handle, fabric_handle;
        struct keeper_damage damage;
};

static int share(struct task *task, struct hal_segment *segment, const struct hal_peer *peer,
                 struct keeper_handle *ret) {
        int r = task->device->owner->share(segment, peer, &ret->handle, &task->error);

        ret->present = r >= 0;
        ret->has_fd = r >= 0 && ret->handle.fd >= 0;
        return r;
}

static int create(struct task *task) {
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

static int destroy(struct task *task) {
        const struct canary_target *target = &task->segment->target;
        int checked = 0;

        if (!target->segment)
                return 0;
        if (!task->in_use)
                checked = canary_check(target, &task->damage, &task->error);
        return target->owner->destroy(target->segment, task->in_use, &task->error) ?: checked;
}

static int perform(struct task *task) {
        const struct hal_owner *owner = task->device->owner;

        switch (task->ticket.type) {
        case KEEPER_CREATE:
                return create(task);
        case KEEPER_SHARE:
                /* This may have queued for long, and a whitelist must not get a reused pid. */
                if (poll(&(struct pollfd){ .fd = task->pidfd, .events = POLLIN }, 1, 0) > 0)
                        return fail(&task->error, -ESTALE, "the client has exited");
                return share(task, task->segment->target.segment, &task->peer, &task->handle);
        case KEEPER_CLEAR:
                return owner->clear(task->segment->target.segment, task->offset, task->size,
                                    &task->error);
        case KEEPER_CHECK:
                return canary_check(&task->segment->target, &task->damage, &task->error);
        case KEEPER_SEAL:
                return owner->seal(task->segment->target.segment, true, &task->error);
        case KEEPER_DESTROY:
                return destroy(task);
        default:
                return owner->get_free(task->device->hal, &task->size, &task->error);
        }
}

static void run_task(struct job *job) {
        struct task *task = CONTAINER_OF(job, struct task, job);

        task->result = perform(task);
}

static void answer(struct task *task) {
        struct keeper *keeper = task->device->keeper;
        uint16_t type = task->ticket.type;
        struct packet *packet;

        if (type == KEEPER_QUERY)
                device_announce(task->device); /* its node's permissions may have changed */
        packet = link_reply(keeper, &task->ticket, task->result, &task->error);
        if (!packet)
                return;

        if (type == KEEPER_CREATE || type == KEEPER_SHARE)
                wire_record(&packet->wire, keeper_handle, &task->handle);
        if (type == KEEPER_CREATE)
                wire_record(&packet->wire, keeper_handle, &task->fabric_handle);
        if (type == KEEPER_CHECK || type == KEEPER_DESTROY)
                wire_record(&packet->wire, keeper_damage, &task->damage);
        if (type == KEEPER_QUERY)
                wire_put(&packet->wire, msg_number, task->size);
        if (task->handle.has_fd)
                packet->fds.fds[packet->fds.n_fds++] = take_fd(&task->handle.handle.fd);
        link_send(keeper, packet);
}

static void submit(struct task *task) {
        if (task->segment) {
                task->segment->n_tasks++;
                task->segment->n_clears += task->ticket.type == KEEPER_CLEAR;
        }
        worker_submit(task->worker, &task->job);
}

static int find_segment(struct keeper *keeper, uint64_t id, bool created, struct kept_segment **ret,
                        struct error *error) {
        struct kept_segment *segment = TREE_FIND(&keeper->segments, id, struct kept_segment);

        if (!segment || segment->destroying || (created && !segment->target.segment))
                return fail(error, -ESTALE, "the keeper has no segment %" PRIu64, id);
        *ret = segment;
        return 0;
}

static void leave_segment(struct task *task) {
        struct kept_segment *segment = TAKE(task->segment);

        segment->n_tasks--;
        segment->n_clears -= task->ticket.type == KEEPER_CLEAR;
        if (task->created)
                segment->target.segment = task->created;

        if (task == segment->destroying || (!segment->target.segment && !segment->destroying)) {
                tree_remove(&task->device->keeper->segments, &segment->node);
                free(segment);
        } else if (segment->destroying && segment->n_tasks == 0) {
                submit(segment->destroying);
        }
}

/* One segment per trip to the worker, so that others' work gets in between. */
static bool seal_next(struct task *task) {
        uint64_t id = task->to_seal && task->result >= 0 ? task->to_seal[task->n_sealed++] : 0;

        if (id == 0)
                return false;
        task->result = find_segment(task->device->keeper, id, true, &task->segment, &task->error);
        if (task->result < 0)
                return false;
        submit(task);
        return true;
}

static void finish_task(struct job *job) {
        struct task *task = CONTAINER_OF(job, struct task, job);

        if (task->segment)
                leave_segment(task);
        if (seal_next(task))
                return;
        answer(task);
        if (task->handle.has_fd)
                closep(&task->handle.handle.fd);
        closep(&task->pidfd);
        free(task->to_seal);
        free(task);
}

static int task_new(const struct ticket *ticket, struct kept_device *device, enum lane lane,
                    struct task **ret, struct error *error) {
        struct task *task;
        int r;

        r = worker_start(&device->workers[lane]);
        if (r < 0)
                return fail(error, r, "the keeper cannot start a thread: %m");
        task = malloc(sizeof(*task));
        if (!task)
                return fail_oom(error);
        *task = (struct task){ .job = { .run = run_task, .finish = finish_task },
                               .ticket = *ticket,
                               .pidfd = -1,
                               .device = device,
                               .worker = &device->workers[lane] };
        *ret = task;
        return 0;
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
        struct keeper_create request;
        struct kept_device *device;
        struct task *task;
        int r;

        if (!segment)
                return fail_oom(error);
        if (wire_record(payload, keeper_create, &request) < 0 ||
            tree_find(&keeper->segments, request.segment) ||
            !range_within(request.canary.offset, request.canary.size, request.size))
                return fail_malformed(error);
        r = devices_find_ready(keeper, request.device, &device, error);
        if (r < 0)
                return r;
        r = check_descriptors(keeper, device, error);
        if (r < 0)
                return r;
        r = task_new(ticket, device, request.size > SMALL_CREATE_MAX ? LANE_LARGE : LANE_SMALL,
                     &task, error);
        if (r < 0)
                return r;

        *segment = (struct kept_segment){ .node.key = request.segment,
                                          .device = device,
                                          .target = { .owner = device->owner,
                                                      .segment_size = request.size,
                                                      .canary = request.canary } };
        tree_insert(&keeper->segments, &segment->node);
        task->segment = TAKE(segment);
        task->wants_handle = request.wants_handle;
        task->fabric = request.fabric;
        task->sealable = request.sealable;
        submit(task);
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
        r = find_segment(keeper, request.segment, true, &segment, error);
        if (r < 0)
                return r;
        r = task_new(ticket, segment->device, LANE_ADMIT, &task, error);
        if (r < 0)
                return r;

        task->segment = segment;
        if (segment->device->info.features & HAL_ADMITS_PROCESSES)
                task->pidfd = fcntl(client->pidfd, F_DUPFD_CLOEXEC, 3);
        task->peer = (struct hal_peer){ .pid = client->pid, .writable = request.writable };
        submit(task);
        return 0;
}

/* A clear of @range, or a check. */
static int request_access(struct keeper *keeper, const struct ticket *ticket,
                          const struct keeper_range *range, struct error *error) {
        struct kept_segment *segment;
        struct task *task;
        uint64_t effort;
        int r;

        r = find_segment(keeper, range->segment, true, &segment, error);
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
        submit(task);
        return 0;
}

static int request_destroy(struct keeper *keeper, const struct ticket *ticket, uint64_t id,
                           bool in_use, struct error *error) {
        struct kept_segment *segment;
        struct task *task;
        int r;

        r = find_segment(keeper, id, false, &segment, error);
        if (r < 0)
                return r;
        r = task_new(ticket, segment->device, lane_to_wipe(segment->target.segment_size), &task,
                     error);
        if (r < 0)
                return r;

        task->segment = segment;
        task->in_use = in_use;
        segment->destroying = task;
        if (segment->n_tasks == 0)
                submit(task);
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
                r = find_segment(keeper, id.value, true, &segment, error);
                if (r < 0)
                        return r;
                if (!segment->device->owner->seal || (device && segment->device != device))
                        return fail_malformed(error);
                device = segment->device;
                size += segment->target.segment_size;
                ids[i] = id.value;
        }

        r = task_new(ticket, device, size > SMALL_CREATE_MAX ? LANE_LARGE : LANE_SMALL, &task,
                     error);
        if (r < 0)
                return r;
        task->to_seal = TAKE(ids);
        finish_task(&task->job);
        return 0;
}

static int request_query(struct keeper *keeper, const struct ticket *ticket, struct wire *payload,
                         struct error *error) {
        struct kept_device *device;
        struct msg_text name;
        struct task *task;
        int r;

        wire_record(payload, msg_text, &name);
        r = devices_find_ready(keeper, name.value, &device, error);
        if (r < 0)
                return r;
        r = task_new(ticket, device, LANE_QUERY, &task, error);
        if (r < 0)
                return r;
        submit(task);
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
                        link_send(keeper, packet);
                        packet = link_event(keeper, KEEPER_SEGMENTS);
                }
                if (packet)
                        wire_put(&packet->wire, keeper_segment, segment->node.key,
                                 segment->n_clears > 0);
        }
        link_send(keeper, packet);
}

void segments_destroy_all(struct keeper *keeper, uint64_t deadline) {
        struct ticket ticket = { .type = KEEPER_DESTROY };
        struct error ignored;

        TREE_FOREACH (struct kept_segment, segment, &keeper->segments)
                request_destroy(keeper, &ticket, segment->node.key, true, &ignored);
        while (keeper->segments.n_nodes > 0 && now_usec() < deadline)
                workshop_wait(&keeper->workshop, deadline);
}
