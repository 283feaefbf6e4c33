/* SPDX-License-Identifier: MIT */

/* Queues jobs by user, runs them on threads, and hands them back to the event loop. */

#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "daemon/common/worker.h"

static void finish_jobs(struct completions *completions) {
        struct list done;
        eventfd_t count;

        eventfd_read(completions->wake_fd, &count);
        list_init(&done);
        pthread_mutex_lock(&completions->lock);
        list_splice(&done, &completions->done);
        pthread_mutex_unlock(&completions->lock);

        LIST_FOREACH (struct job, job, &done, link) {
                list_remove(&job->link);
                job->finish(job);
        }
}

static int on_done(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        finish_jobs(userdata);
        return 0;
}

int completions_init(struct completions *completions, sd_event *event) {
        pthread_mutex_init(&completions->lock, NULL);
        list_init(&completions->done);
        completions->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (completions->wake_fd < 0)
                return negative_errno();
        return sd_event_add_io(event, NULL, completions->wake_fd, EPOLLIN, on_done, completions);
}

void completions_wait(struct completions *completions, uint64_t deadline) {
        struct timespec timeout = usec_to_timespec(usec_until(deadline, now_usec()));

        ppoll(&(struct pollfd){ .fd = completions->wake_fd, .events = POLLIN }, 1, &timeout, NULL);
        finish_jobs(completions);
}

/* The user's next job goes to the back of the queue. */
static void mark_done(struct worker *worker, struct job *job) {
        struct job *next = LIST_FIRST(&job->later, struct job, link);

        list_append(&worker->completions->done, &job->link);
        if (next) {
                list_append(&worker->queue, &next->link);
                list_splice(&next->later, &job->later);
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
        struct completions *completions = worker->completions;

        for (;;) {
                struct job *job;

                pthread_mutex_lock(&completions->lock);
                while (!(job = LIST_FIRST(&worker->queue, struct job, link)))
                        pthread_cond_wait(&worker->wake, &completions->lock);
                list_append(&worker->running, &job->link);
                pthread_mutex_unlock(&completions->lock);

                job->run(job);

                pthread_mutex_lock(&completions->lock);
                mark_done(worker, job);
                pthread_mutex_unlock(&completions->lock);
                eventfd_write(completions->wake_fd, 1);
        }
        return NULL;
}

void worker_init(struct worker *worker, struct completions *completions) {
        *worker = (struct worker){ .completions = completions, .max_threads = 1 };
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

int worker_start(struct worker *worker, const char *who, struct error *error) {
        int r = worker->n_threads > 0 ? 0 : add_thread(worker);

        return r < 0 ? fail(error, r, "%s cannot start a thread: %m", who) : 0;
}

void worker_submit(struct worker *worker, struct job *job) {
        struct job *first;
        size_t n_users;

        list_init(&job->link);
        list_init(&job->later);
        pthread_mutex_lock(&worker->completions->lock);
        first = find_user(&worker->running, job->uid) ?: find_user(&worker->queue, job->uid);
        list_append(first ? &first->later : &worker->queue, &job->link);
        n_users = worker->n_users += !first;
        pthread_mutex_unlock(&worker->completions->lock);
        pthread_cond_signal(&worker->wake);

        /* If this fails, the job waits for one of the others. */
        if (worker->n_threads < min_u64(n_users, worker->max_threads))
                add_thread(worker);
}
