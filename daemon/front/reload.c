/* SPDX-License-Identifier: MIT */

/* Reads the configuration again on a worker, and answers the requests that asked for that. */

#include <signal.h>

#include "base/clock.h"
#include "daemon/common/worker.h"
#include "daemon/front/handlers.h"
#include "daemon/front/reload.h"

/* Local files take far less, so a request that follows the signal finds the new settings. */
#define GRACE_USEC (20 * USEC_PER_MSEC)

/* Static, because the worker may still be waiting when the process ends. */
static struct {
        const char *path;
        reload_fn *done;
        void *userdata;
        struct completions completions;
        struct worker worker;
        bool is_running, is_outdated;
        struct list requests, next_requests; /* that wait for this one, and for the next */

        /* The job's while it runs. */
        struct job job;
        struct config *config;
        struct error error;
} reload;

static void load(struct job *job) {
        config_load(reload.path, &reload.config, &reload.error);
}

static void begin(void) {
        reload.is_running = true;
        reload.is_outdated = false;
        list_splice(&reload.requests, &reload.next_requests);
        worker_submit(&reload.worker, &reload.job);
}

static void finish(struct job *job) {
        int r = reload.done(TAKE(reload.config), &reload.error, reload.userdata);

        LIST_FOREACH (struct request, request, &reload.requests, link)
                request_continue(request, r < 0 ? &reload.error : NULL);
        reload.is_running = false;
        if (reload.is_outdated)
                begin();
}

/* One that is running may have read the files before they were changed, so another follows it. */
static void ask(void) {
        if (reload.is_running)
                reload.is_outdated = true;
        else
                begin();
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
        struct error error;

        if (worker_start(&reload.worker, "shmd", &error) < 0) {
                reload.done(NULL, &error, reload.userdata);
                return 0;
        }
        ask();
        if (!reload.is_outdated)
                completions_wait(&reload.completions, now_usec() + GRACE_USEC);
        return 0;
}

static int apply_reload(struct request *request, struct error *error) {
        int r;

        if (!reload.done)
                return fail(error, -EOPNOTSUPP, "this server reads no configuration file");
        if (!session_is_administrator(request->model, request->session))
                return fail(
                        error, -EACCES,
                        "only administrators may reload shmd: root, or a member of AdminGroup=");
        r = request_check_may_wait(request, error) ?: worker_start(&reload.worker, "shmd", error);
        if (r < 0)
                return r;
        list_append(&reload.next_requests, &request->link);
        ask();
        return REQUEST_PENDING;
}

const struct request_type reload_requests[] = {
        { PACKET_RELOAD, "reload", NULL, apply_reload, NULL, NO_RECEIPT },
        {},
};

int reload_watch(sd_event *event, const char *path, reload_fn *done, void *userdata) {
        int r = completions_init(&reload.completions, event);

        if (r < 0)
                return r;
        reload.path = path;
        reload.done = done;
        reload.userdata = userdata;
        reload.job = (struct job){ .run = load, .finish = finish };
        list_init(&reload.requests);
        list_init(&reload.next_requests);
        worker_init(&reload.worker, &reload.completions);
        return sd_event_add_signal(event, NULL, SIGHUP, on_signal, NULL);
}
