/* SPDX-License-Identifier: MIT */
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "daemon/worker.h"

static void finish_jobs(struct workshop *workshop) {
        struct list done;
        eventfd_t count;

        eventfd_read(workshop->wake_fd, &count);
        list_init(&done);
        pthread_mutex_lock(&workshop->lock);
        list_splice(&done, &workshop->done);
        pthread_mutex_unlock(&workshop->lock);

        LIST_FOREACH (struct job, job, &done, link) {
                list_remove(&job->link);
                job->finish(job);
        }
}

static int on_done(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        finish_jobs(userdata);
        return 0;
}

int workshop_init(struct workshop *workshop, sd_event *event) {
        pthread_mutex_init(&workshop->lock, NULL);
        list_init(&workshop->done);
        workshop->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (workshop->wake_fd < 0)
                return negative_errno();
        return sd_event_add_io(event, &workshop->source, workshop->wake_fd, EPOLLIN, on_done,
                               workshop);
}

void workshop_wait(struct workshop *workshop, uint64_t deadline) {
        struct timespec timeout = usec_to_timespec(usec_until(deadline, now_usec()));

        ppoll(&(struct pollfd){ .fd = workshop->wake_fd, .events = POLLIN }, 1, &timeout, NULL);
        finish_jobs(workshop);
}

static void dequeue(struct worker *worker, struct job *job) {
        struct job *next = LIST_FIRST(&job->behind, struct job, link);

        list_remove(&job->link);
        if (next) {
                list_append(&worker->queue, &next->link);
                list_splice(&next->behind, &job->behind);
        }
}

static struct list *queue_for(struct worker *worker, uint32_t uid) {
        LIST_FOREACH (struct job, first, &worker->queue, link)
                if (first->uid == uid)
                        return &first->behind;
        return &worker->queue;
}

static void *work(void *userdata) {
        struct worker *worker = userdata;
        struct workshop *workshop = worker->workshop;

        for (;;) {
                struct job *job;

                pthread_mutex_lock(&workshop->lock);
                while (!(job = LIST_FIRST(&worker->queue, struct job, link)))
                        pthread_cond_wait(&worker->wake, &workshop->lock);
                dequeue(worker, job);
                pthread_mutex_unlock(&workshop->lock);

                job->run(job);

                pthread_mutex_lock(&workshop->lock);
                list_append(&workshop->done, &job->link);
                pthread_mutex_unlock(&workshop->lock);
                eventfd_write(workshop->wake_fd, 1);
        }
        return NULL;
}

void worker_init(struct worker *worker, struct workshop *workshop) {
        *worker = (struct worker){ .workshop = workshop };
        pthread_cond_init(&worker->wake, NULL);
        list_init(&worker->queue);
}

int worker_start(struct worker *worker) {
        pthread_t thread;
        int r;

        if (worker->started)
                return 0;
        r = pthread_create(&thread, NULL, work, worker);
        if (r != 0)
                return -r;
        pthread_detach(thread);
        worker->started = true;
        return 0;
}

void worker_submit(struct worker *worker, struct job *job) {
        list_init(&job->link);
        list_init(&job->behind);
        pthread_mutex_lock(&worker->workshop->lock);
        list_append(queue_for(worker, job->uid), &job->link);
        pthread_mutex_unlock(&worker->workshop->lock);
        pthread_cond_signal(&worker->wake);
}
