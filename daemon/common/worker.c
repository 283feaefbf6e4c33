/* SPDX-License-Identifier: MIT */
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "daemon/common/worker.h"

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

static void retire(struct worker *worker, struct job *job) {
        struct job *next = LIST_FIRST(&job->behind, struct job, link);

        list_append(&worker->workshop->done, &job->link);
        if (next) {
                list_append(&worker->queue, &next->link);
                list_splice(&next->behind, &job->behind);
        } else {
                worker->n_users--;
        }
}

static struct job *find_user(struct list *jobs, uint32_t uid) {
        LIST_FOREACH (struct job, job, jobs, link)
                if (job->uid == uid)
                        return job;
        return NULL;
}

static void *work(void *userdata) {
        struct worker *worker = userdata;
        struct workshop *workshop = worker->workshop;

        for (;;) {
                struct job *job;

                pthread_mutex_lock(&workshop->lock);
                while (!(job = LIST_FIRST(&worker->queue, struct job, link)))
                        pthread_cond_wait(&worker->wake, &workshop->lock);
                list_append(&worker->running, &job->link);
                pthread_mutex_unlock(&workshop->lock);

                job->run(job);

                pthread_mutex_lock(&workshop->lock);
                retire(worker, job);
                pthread_mutex_unlock(&workshop->lock);
                eventfd_write(workshop->wake_fd, 1);
        }
        return NULL;
}

void worker_init(struct worker *worker, struct workshop *workshop) {
        *worker = (struct worker){ .workshop = workshop, .max_threads = 1 };
        pthread_cond_init(&worker->wake, NULL);
        list_init(&worker->queue);
        list_init(&worker->running);
}

static int add_thread(struct worker *worker) {
        pthread_t thread;
        int r = pthread_create(&thread, NULL, work, worker);

        if (r != 0)
                return -r;
        pthread_detach(thread);
        worker->n_threads++;
        return 0;
}

int worker_start(struct worker *worker) {
        return worker->n_threads > 0 ? 0 : add_thread(worker);
}

void worker_submit(struct worker *worker, struct job *job) {
        struct job *first;
        size_t n_users;

        list_init(&job->link);
        list_init(&job->behind);
        pthread_mutex_lock(&worker->workshop->lock);
        first = find_user(&worker->running, job->uid) ?: find_user(&worker->queue, job->uid);
        list_append(first ? &first->behind : &worker->queue, &job->link);
        n_users = worker->n_users += !first;
        pthread_mutex_unlock(&worker->workshop->lock);
        pthread_cond_signal(&worker->wake);

        /* If this fails, the job waits for one of the others. */
        if (worker->n_threads < min_u64(n_users, worker->max_threads))
                add_thread(worker);
}
