/* SPDX-License-Identifier: MIT */

/* Carries out a task on a worker, and answers it back on the event loop. */

#include <inttypes.h>
#include <poll.h>

#include "daemon/keeper/devices.h"
#include "daemon/keeper/task.h"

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

static void run_backing(struct job *job) {
        struct task *task = CONTAINER_OF(job, struct task, job);
        const struct hal_owner *owner = task->device->owner;
        struct error ignored;

        task->result = owner->back(task->created, &task->offset, task->spare, &task->error);
        if (task->result >= 0)
                return;
        if (task->handle.has_fd)
                closep(&task->handle.handle.fd);
        task->handle = (struct keeper_handle){};
        owner->destroy(TAKE(task->created), false, &ignored);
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
                kept_device_announce(task->device); /* its node's permissions may have changed */
        packet = link_reply(&keeper->link, &task->ticket, task->result, &task->error);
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
        link_send(&keeper->link, packet);
}

void task_submit(struct task *task) {
        if (task->segment) {
                task->segment->n_tasks++;
                task->segment->n_clears += task->ticket.type == KEEPER_CLEAR;
        }
        /* Whoever asked, only the segment's own user is to wait for its writers. */
        if (task->segment && task->worker->max_threads > 1)
                task->job.uid = task->segment->uid;
        worker_submit(task->worker, &task->job);
}

int kept_segment_find(struct keeper *keeper, uint64_t id, bool created, struct kept_segment **ret,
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
                task_submit(segment->destroying);
        }
}

/* One segment per trip to the worker, so that others' work gets in between. */
static bool seal_next(struct task *task) {
        uint64_t id = task->to_seal && task->result >= 0 ? task->to_seal[task->n_sealed++] : 0;

        if (id == 0)
                return false;
        task->result =
                kept_segment_find(task->device->keeper, id, true, &task->segment, &task->error);
        if (task->result < 0)
                return false;
        task_submit(task);
        return true;
}

/* Backing gives a segment its pages. It goes a step at a time, for each user in turn and among a
 * user's segments likewise, so that a small one waits neither for a large one nor for many. */
static void back_next(struct kept_device *device) {
        struct tree *waiting = &device->backing.waiting;
        uint64_t last = (uint64_t)device->backing.last_uid << 32 | UINT32_MAX;
        struct task *task =
                CONTAINER_OF(tree_after(waiting, last) ?: tree_from(waiting, 0), struct task, node);

        if (!task || device->backing.running)
                return;
        tree_remove(waiting, &task->node);
        device->backing.running = task;
        device->backing.last_uid = task->segment->uid;
        task->job.run = run_backing;
        worker_submit(&device->workers[LANE_BACK], &task->job);
}

/* Returns whether the task has more to back. */
static bool continue_backing(struct task *task) {
        struct kept_device *device = task->device;
        bool more;

        if (device->backing.running == task)
                device->backing.running = NULL;
        /* Nobody waits for one that is to be destroyed already. */
        more = task->created && task->offset < task->segment->target.segment_size &&
               !task->segment->destroying;
        if (more) {
                do
                        task->node.key =
                                (uint64_t)task->segment->uid << 32 | device->backing.serial++;
                while (tree_find(&device->backing.waiting, task->node.key));
                tree_insert(&device->backing.waiting, &task->node);
        }
        back_next(device);
        return more;
}

static void finish_task(struct job *job) {
        struct task *task = CONTAINER_OF(job, struct task, job);

        if (task->backed && continue_backing(task))
                return;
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

int task_new(const struct ticket *ticket, struct kept_device *device, enum lane lane,
             struct task **ret, struct error *error) {
        struct task *task;
        int r;

        r = worker_start(&device->workers[lane], "the keeper", error);
        if (r < 0)
                return r;
        task = malloc(sizeof(*task));
        if (!task)
                return fail_oom(error);
        *task = (struct task){
                .job = { .uid = ticket->uid, .run = run_task, .finish = finish_task },
                .ticket = *ticket,
                .pidfd = -1,
                .device = device,
                .worker = &device->workers[lane]
        };
        *ret = task;
        return 0;
}
