/* SPDX-License-Identifier: MIT */
#pragma once

/* Threads for the calls that may block, so that an event loop never does. */

#include <pthread.h>
#include <systemd/sd-event.h>

#include "base/list.h"

struct job {
        struct list link;
        uint32_t uid;                    /* whom it is for */
        struct list behind;              /* that user's later jobs, until this one has run */
        void (*run)(struct job *job);    /* on the worker */
        void (*finish)(struct job *job); /* afterwards, on the event loop */
};

/* Where jobs come back to the event loop. */
struct workshop {
        pthread_mutex_t lock; /* also covers its workers' queues */
        struct list done;
        int wake_fd;
        sd_event_source *source;
};

/* Runs one job for each user in turn, and each user's in order. Threads start when they are needed,
 * and last as long as the process. */
struct worker {
        struct workshop *workshop;
        pthread_cond_t wake;
        struct list queue, running; /* the first job of each user */
        size_t n_users;             /* in both */
        size_t n_threads;
        size_t max_threads; /* 1, unless its owner lets several users' jobs run at once */
};

int workshop_init(struct workshop *workshop, sd_event *event);
/* Waits until a job is done or @deadline passes, and finishes those that are. */
void workshop_wait(struct workshop *workshop, uint64_t deadline);

void worker_init(struct worker *worker, struct workshop *workshop);
int worker_start(struct worker *worker);
/* The worker has been started. */
void worker_submit(struct worker *worker, struct job *job);
