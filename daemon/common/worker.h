/* SPDX-License-Identifier: MIT */

/* Threads for the calls that may block, so that an event loop never does. */

#pragma once

#include <pthread.h>
#include <systemd/sd-event.h>

#include "base/error.h"
#include "base/list.h"

struct job {
        struct list link;
        uint32_t uid;                    /* whom it is for */
        struct list later;               /* that user's later jobs, until this one has run */
        void (*run)(struct job *job);    /* on the worker */
        void (*finish)(struct job *job); /* afterwards, on the event loop */
};

/* Where jobs come back to the event loop. */
struct completions {
        pthread_mutex_t lock; /* also covers its workers' queues */
        struct list done;
        int wake_fd;
};

/* Runs one job for each user in turn, and each user's in order. Threads start when they are needed,
 * and last as long as the process. */
struct worker {
        struct completions *completions;
        pthread_cond_t wake;
        struct list queue, running; /* the first job of each user */
        size_t n_users;             /* in both */
        size_t n_threads;
        size_t max_threads; /* 1, unless its owner lets several users' jobs run at once */
};

int completions_init(struct completions *completions, sd_event *event);
/* Waits until a job is done or @deadline passes, and finishes those that are. */
void completions_wait(struct completions *completions, uint64_t deadline);

void worker_init(struct worker *worker, struct completions *completions);
/* Sees to it that it has a thread. @who names this process in @error. */
int worker_start(struct worker *worker, const char *who, struct error *error);
/* The worker has been started. */
void worker_submit(struct worker *worker, struct job *job);
