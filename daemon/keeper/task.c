/* SPDX-License-Identifier: MIT */

/* Carries out a task on a worker, and answers it back on the event loop. */

#include <inttypes.h>

#include "daemon/keeper/task.h"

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

static void run_task(struct job *job) {
        struct task *task = CONTAINER_OF(job, struct task, job);

        task->result = task->operation->perform(task);
}

static void answer(struct task *task) {
        struct packet *packet =
                link_reply(&task->keeper->link, &task->ticket, task->result, &task->error);

        if (packet && task->operation->put_reply)
                task->operation->put_reply(task, &packet->wire);
        if (packet && task->handle.has_fd)
                packet->fds.fds[packet->fds.n_fds++] = take_fd(&task->handle.handle.fd);
        link_send(&task->keeper->link, packet);
}

static void submit(struct task *task) {
        if (task->segment) {
                task->segment->n_tasks++;
                task->segment->n_clears += task->ticket.type == KEEPER_CLEAR;
        }
        /* Whoever asked, only the segment's own user is to wait for its writers. */
        if (task->segment && task->worker->max_threads > 1)
                task->job.uid = task->segment->uid;
        worker_submit(task->worker, &task->job);
}

int task_set_segment(struct task *task, uint64_t id, bool created) {
        struct kept_segment *segment = TREE_FIND(&task->keeper->segments, id, struct kept_segment);

        if (!segment || segment->destroying || (created && !segment->target.segment))
                return fail(&task->error, -ESTALE, "the keeper has no segment %" PRIu64, id);
        task->segment = segment;
        task->device = segment->device;
        return 0;
}

static void leave_segment(struct task *task) {
        struct kept_segment *segment = TAKE(task->segment);

        segment->n_tasks--;
        segment->n_clears -= task->ticket.type == KEEPER_CLEAR;
        if (task->created)
                segment->target.segment = task->created;

        if (task == segment->destroying || (!segment->target.segment && !segment->destroying)) {
                tree_remove(&task->keeper->segments, &segment->node);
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
        task->result = task_set_segment(task, id, true);
        if (task->result < 0)
                return false;
        submit(task);
        return true;
}

/* Backing gives a new segment its pages. It goes a step at a time, and each step queues behind its
 * user's others, so that a small segment waits neither for a large one nor for many. */
static bool back_next(struct task *task) {
        if (!task->backed || !task->created || task->segment->destroying ||
            task->offset >= task->segment->target.segment_size)
                return false;
        task->job.uid = task->segment->uid;
        task->job.run = run_backing;
        worker_submit(&task->device->workers[LANE_BACK], &task->job);
        return true;
}

static void finish_task(struct job *job) {
        struct task *task = CONTAINER_OF(job, struct task, job);

        if (back_next(task))
                return;
        if (task->segment)
                leave_segment(task);
        if (seal_next(task))
                return;
        answer(task);
        task_free(task);
}

struct task *task_new(struct keeper *keeper, const struct operation *operation,
                      const struct ticket *ticket) {
        struct task *task = malloc(sizeof(*task));

        if (task)
                *task = (struct task){
                        .job = { .uid = ticket->uid, .run = run_task, .finish = finish_task },
                        .keeper = keeper,
                        .operation = operation,
                        .ticket = *ticket,
                        .pidfd = -1
                };
        return task;
}

void task_free(struct task *task) {
        if (task->handle.has_fd)
                closep(&task->handle.handle.fd);
        closep(&task->pidfd);
        free(task->to_seal);
        free(task);
}

int task_set_lane(struct task *task, enum lane lane) {
        task->worker = &task->device->workers[lane];
        return worker_start(task->worker, "the keeper", &task->error);
}

void task_start(struct task *task) {
        if (task->ticket.type == KEEPER_DESTROY)
                task->segment->destroying = task;
        if (task->ticket.type != KEEPER_DESTROY || task->segment->n_tasks == 0)
                submit(task);
}
