/* SPDX-License-Identifier: MIT */
#include <signal.h>

#include "base/clock.h"
#include "daemon/front/reload.h"
#include "daemon/process.h"
#include "daemon/worker.h"

/* Local files take far less, so a request that follows the signal finds the new settings. */
#define GRACE_USEC (20 * USEC_PER_MSEC)

/* Static, because the worker may still be waiting when the process ends. */
static struct {
        const char *path;
        reload_fn *done;
        void *userdata;
        struct workshop workshop;
        struct worker worker;
        bool is_running, is_outdated;

        /* The job's while it runs. */
        struct job job;
        struct config *config;
        struct error error;
} reload;

static void load(struct job *job) {
        config_load(reload.path, &reload.config, &reload.error);
}

static void finish(struct job *job) {
        reload.done(TAKE(reload.config), &reload.error, reload.userdata);
        reload.is_running = reload.is_outdated;
        reload.is_outdated = false;
        if (reload.is_running)
                worker_submit(&reload.worker, job);
        else
                process_notify("READY=1");
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
        int r = worker_start(&reload.worker);

        if (r < 0) {
                fail(&reload.error, r, "cannot start a thread: %m");
                reload.done(NULL, &reload.error, reload.userdata);
        } else if (reload.is_running) {
                reload.is_outdated = true;
        } else {
                process_notify("RELOADING=1");
                reload.is_running = true;
                worker_submit(&reload.worker, &reload.job);
                workshop_wait(&reload.workshop, now_usec() + GRACE_USEC);
        }
        return 0;
}

int reload_watch(sd_event *event, const char *path, reload_fn *done, void *userdata) {
        int r = workshop_init(&reload.workshop, event);

        if (r < 0)
                return r;
        reload.path = path;
        reload.done = done;
        reload.userdata = userdata;
        reload.job = (struct job){ .run = load, .finish = finish };
        worker_init(&reload.worker, &reload.workshop);
        return sd_event_add_signal(event, NULL, SIGHUP, on_signal, NULL);
}
