/* SPDX-License-Identifier: MIT */

/* Takes a task through its device, in as many jobs as it needs, and answers it. */

#include <fcntl.h>
#include <inttypes.h>

#include "daemon/keeper/staging.h"
#include "daemon/keeper/task.h"
#include "hal/host/owner.h"

static void answer(struct task *task) {
        struct work_outcome *outcome = &task->job.outcome;
        struct packet *packet = link_reply(&task->keeper->link, &task->ticket, outcome->error.code,
                                           &outcome->error);

        if (packet && task->operation->put_reply)
                task->operation->put_reply(task, &packet->wire);
        if (packet && outcome->handle.has_fd)
                packet->fds.fds[packet->fds.n_fds++] = take_fd(&outcome->handle.handle.fd);
        link_send(&task->keeper->link, packet);
}

static void submit(struct task *task) {
        struct kept_segment *segment = task->segment;
        struct device_job *job = &task->job;

        if (segment) {
                segment->n_tasks++;
                segment->n_clears += job->work.type == WORK_CLEAR;
                job->work.segment = segment->hal;
                job->work.segment_size = segment->size;
                job->work.canary = segment->canary;
                /* Whoever asked, only the segment's own user is to wait for its writers. */
                if (job->device->workers[job->lane].max_threads > 1)
                        job->job.uid = segment->uid;
        }
        if (segment && task == segment->destroying &&
            (!segment->hal || kept_segment_is_lost(segment)))
                job->done(job);
        else
                kept_device_submit(job);
}

int task_set_segment(struct task *task, uint64_t id, bool usable, struct error *error) {
        struct kept_segment *segment = TREE_FIND(&task->keeper->segments, id, struct kept_segment);

        if (!segment || segment->destroying || (usable && !segment->hal))
                return fail(error, -ESTALE, "the keeper has no segment %" PRIu64, id);
        if (usable && kept_segment_is_lost(segment))
                return fail(error, -ESTALE, "%s", segment->device->loss.text);
        task->segment = segment;
        task->job.device = segment->device;
        return 0;
}

static void leave_segment(struct task *task) {
        struct kept_segment *segment = TAKE(task->segment);
        struct kept_device *device = segment->device;
        struct device_job *job = &task->job;

        segment->n_tasks--;
        segment->n_clears -= job->work.type == WORK_CLEAR;
        if (job->outcome.made) {
                segment->hal = job->outcome.made;
                device->n_segments++;
                device->newest_segment = max_u64(device->newest_segment, segment->node.key);
        }

        if (task == segment->destroying && kept_segment_is_lost(segment)) {
                job->outcome.error.code = 0;
        } else if (task == segment->destroying && segment->hal && !job->has_run) {
                segment->destroying = NULL; /* the front end will ask again */
                return;
        } else if (task == segment->destroying && segment->hal) {
                device->n_segments--;
        }

        if (task == segment->destroying || (!segment->hal && !segment->destroying)) {
                tree_remove(&task->keeper->segments, &segment->node);
                free(segment);
        } else if (segment->destroying && segment->n_tasks == 0) {
                submit(segment->destroying);
        }
}

/* One segment per trip to the worker, so that others' work gets in between. */
static bool seal_next(struct task *task) {
        struct error *error = &task->job.outcome.error;
        uint64_t id = task->to_seal && error->code == 0 ? task->to_seal[task->n_sealed++] : 0;

        if (id == 0 || task_set_segment(task, id, true, error) < 0)
                return false;
        submit(task);
        return true;
}

/* Backing gives a new segment its pages. It goes a step at a time, and each step queues behind its
 * user's others, so that a small segment waits neither for a large one nor for many. */
static bool back_next(struct task *task) {
        struct device_job *job = &task->job;

        if (!task->is_backed || !job->outcome.made || task->segment->destroying ||
            job->outcome.size >= task->segment->size)
                return false;
        job->job.uid = task->segment->uid;
        job->lane = LANE_BACK;
        job->work.type = WORK_BACK;
        job->work.segment = job->outcome.made;
        kept_device_submit(job);
        return true;
}

int kept_segment_host_fd(const struct keeper *keeper, uint64_t id, uint64_t size) {
        const struct kept_segment *segment = TREE_FIND(&keeper->segments, id, struct kept_segment);

        if (!segment || segment->device->config.name.kind != HAL_KIND_HOST || !segment->hal ||
            segment->destroying || size > segment->size)
                return -1;
        return ((const struct host_segment *)(uintptr_t)segment->hal)->fd;
}

/* A copy that nobody wants any more gets an empty last step, which frees its pinned memory. */
static void plan_copy_step(struct task *task) {
        const struct link *link = &task->keeper->link;
        int fd = kept_segment_host_fd(task->keeper, task->copy.host, task->copy.size);
        bool is_wanted = fd >= 0 && !task->segment->destroying && link->stream.fd >= 0 &&
                         link->generation == task->ticket.generation;
        struct work *work = &task->job.work;

        work->offset += work->size;
        work->size = is_wanted ? min_u64(task->copy.size - work->offset, STAGING_STEP) : 0;
        work->is_last = !is_wanted || work->offset + work->size == task->copy.size;
        work->staging = task->job.outcome.staging;
        task->job.fd = is_wanted ? fcntl(fd, F_DUPFD_CLOEXEC, 3) : -1;
}

static bool copy_next(struct task *task) {
        struct device_job *job = &task->job;

        if (job->work.type != WORK_COPY || job->outcome.error.code < 0)
                return false;
        if (job->work.is_last) {
                if (job->work.offset + job->work.size < task->copy.size)
                        fail(&job->outcome.error, -ECANCELED, "the copy was given up");
                return false;
        }
        plan_copy_step(task);
        kept_device_submit(job);
        return true;
}

static void on_done(struct device_job *job) {
        struct task *task = CONTAINER_OF(job, struct task, job);

        if (back_next(task) || copy_next(task))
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
                *task = (struct task){ .job = { .job.uid = ticket->uid,
                                                .pidfd = -1,
                                                .fd = -1,
                                                .work.type = operation->work,
                                                .done = on_done },
                                       .keeper = keeper,
                                       .operation = operation,
                                       .ticket = *ticket };
        return task;
}

void task_free(struct task *task) {
        if (task->job.outcome.handle.has_fd)
                closep(&task->job.outcome.handle.handle.fd);
        closep(&task->job.pidfd);
        closep(&task->job.fd);
        free(task->to_seal);
        free(task);
}

void task_start(struct task *task) {
        bool destroys = task->job.work.type == WORK_DESTROY;

        if (task->job.work.type == WORK_COPY)
                plan_copy_step(task);
        if (destroys)
                task->segment->destroying = task;
        if (!destroys || task->segment->n_tasks == 0)
                submit(task);
}
