/* SPDX-License-Identifier: MIT */

/* A device's state as the front end is told it, and running jobs on it. */

#include <poll.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "base/text.h"
#include "daemon/keeper/devices.h"

#define HOST_THREADS_MAX 64

struct kept_device *kept_device_new(struct keeper *keeper, size_t kind, struct lasting_card *card) {
        struct kept_device *device = calloc(1, sizeof(*device));
        struct hal_name name = { kind, card->number };

        if (!device)
                return NULL;
        device->keeper = keeper;
        device->owner = hal_owner(kind);
        device->config = config_for_device(keeper->config, name);
        device->card = card;
        device->is_disabled = device->config.enable == SWITCH_OFF;
        device->is_untried = device->has_news = true;
        hal_name_format(name, device->name);
        for (size_t i = 0; i < N_LANES; i++) {
                worker_init(&device->workers[i], &keeper->completions);
                stream_init(&device->streams[i], -1, true);
        }
        /* A client can hold the lock of its segment's file for as long as it likes. */
        if (kept_device_is_host(device)) {
                device->workers[LANE_SMALL].max_threads = HOST_THREADS_MAX;
                device->workers[LANE_LARGE].max_threads = HOST_THREADS_MAX;
        }
        list_init(&device->waiting);
        list_add(&keeper->devices, &device->link);
        return device;
}

struct kept_device *kept_device_find(struct keeper *keeper, const char *name) {
        LIST_FOREACH (struct kept_device, device, &keeper->devices, link)
                if (strcmp(device->name, name) == 0)
                        return device;
        return NULL;
}

/* That cannot block, so the host is ready for the first client. */
int kept_device_open_host(struct keeper *keeper, struct error *error) {
        struct kept_device *host =
                kept_device_new(keeper, HAL_KIND_HOST, keeper->lasting->cards[HAL_KIND_HOST]);
        struct hal_device *none;

        if (!host)
                return fail_oom(error);
        host->phase = DEVICE_OPEN;
        host->is_untried = host->is_disabled = false;
        return host->owner->open(&host->config.settings, 0, &none, &host->info, error);
}

/* PROTO_DEVICE_* */
static uint32_t kept_device_state(const struct kept_device *device) {
        if (!kept_device_is_enabled(device))
                return device->phase == DEVICE_CLOSED ? PROTO_DEVICE_OFF : PROTO_DEVICE_DRAINING;
        if (device->problem.code < 0)
                return PROTO_DEVICE_FAILED;
        return device->is_untried ? PROTO_DEVICE_OPENING : PROTO_DEVICE_READY;
}

int kept_device_check(const struct kept_device *device, struct error *error) {
        if (!kept_device_is_enabled(device))
                return fail(error, -ENODEV, "%s is being drained, or is off", device->name);
        if (device->problem.code < 0)
                return fail(error, -ENODEV, "%s has failed: %s", device->name,
                            device->problem.text);
        return 0;
}

void kept_device_retry(struct kept_device *device) {
        device->backoff = (struct backoff){};
        device->crashed = CRASHED_NOT;
        if (device->phase == DEVICE_CLOSED || device->problem.code < 0) {
                device->problem.code = 0;
                device->is_untried = true;
        }
}

struct keeper_device kept_device_describe(const struct kept_device *device) {
        return (struct keeper_device){
                .name = device->name,
                .state = kept_device_state(device),
                .problem = device->problem.code < 0 ? device->problem.text : NULL,
                .info = device->info,
                .node.path = device->config.node ?: device->info.node,
                .is_disabled = device->is_disabled,
                .n_restarts = device->card->n_restarts,
                .lost_up_to = device->lost_up_to,
                .loss = device->loss.text,
                .free = device->free,
                .driver_pid = device->driver ? (uint32_t)device->driver->pid : 0,
                .driver_is_old = device->driver && device->driver->is_old,
        };
}

void kept_device_announce(struct kept_device *device) {
        struct keeper_device record = kept_device_describe(device);
        struct packet *packet = link_event(&device->keeper->link, KEEPER_DEVICE);
        struct stat node;

        device->announced_state = record.state;
        device->has_news = false;
        if (!packet)
                return;
        if (device->owner->back)
                record.info.memory_limit = cgroup_own_memory().limit;
        /* The front end's sandbox hides /dev from it. */
        if (*record.node.path && stat(record.node.path, &node) == 0) {
                record.node = (struct keeper_node){ true, node.st_uid, node.st_gid,
                                                    node.st_mode & 0777, record.node.path };
                record.node_number =
                        S_ISCHR(node.st_mode) && !device->config.node ? node.st_rdev : 0;
        }
        wire_record(&packet->wire, keeper_device, &record);
        link_send(&device->keeper->link, packet);
}

void kept_device_announce_news(struct kept_device *device) {
        if (device->has_news || device->announced_state != kept_device_state(device))
                kept_device_announce(device);
}

void kept_device_set_failed(struct kept_device *device, const struct error *problem) {
        device->problem = *problem;
        device->is_untried = false;
        device->has_news = true;
        backoff_fail(&device->backoff);
}

static void run_job(struct job *base) {
        struct device_job *job = CONTAINER_OF(base, struct device_job, job);
        struct kept_device *device = job->device;

        /* It may have queued for long, and a whitelist must not get a reused pid. */
        if (job->pidfd >= 0 &&
            poll(&(struct pollfd){ .fd = job->pidfd, .events = POLLIN }, 1, 0) > 0)
                fail(&job->outcome.error, -ESTALE, "the client has exited");
        else if (kept_device_is_host(device))
                work_perform(device->owner, &job->work, &job->outcome);
        else
                job->is_unanswered = !driver_call(&device->streams[job->lane], &job->work,
                                                  take_fd(&job->fd), &job->outcome);
}

static bool is_being_tried(const struct kept_device *device) {
        return device->phase == DEVICE_OPENING ||
               (device->phase == DEVICE_OPEN && device->is_probing);
}

void kept_device_set_dying(struct kept_device *device) {
        struct driver *driver = device->driver;
        size_t n_tried = 0;

        LIST_FOREACH (struct kept_device, other, &device->keeper->devices, link)
                n_tried += other->driver == driver && is_being_tried(other);
        LIST_FOREACH (struct kept_device, other, &device->keeper->devices, link) {
                if (other->driver != driver)
                        continue;
                if (driver->is_shared && is_being_tried(other))
                        other->crashed = n_tried > 1 ? CRASHED_AMONG_OTHERS : CRASHED_ALONE;
                other->phase = DEVICE_DYING;
        }
        driver_kill(driver);
}

static void finish_job(struct job *base) {
        struct device_job *job = CONTAINER_OF(base, struct device_job, job);
        struct kept_device *device = job->device;

        device->n_running--;
        device->last_used = now_usec();
        /* It fails once the driver process has been reaped, so that it can say how that ended. */
        if (job->is_unanswered && !device->keeper->is_stopping) {
                kept_device_set_dying(device);
                if (job != &device->own)
                        list_append(&device->waiting, &job->job.link);
                return;
        }
        if (job->outcome.is_fatal && device->problem.code == 0) {
                kept_device_set_failed(device, &job->outcome.error);
                device->needs_probe = true;
                kept_device_announce_news(device);
        }
        job->done(job);
}

void kept_device_dispatch(struct device_job *job) {
        struct kept_device *device = job->device;
        struct worker *worker = &device->workers[job->lane];
        struct error *error = &job->outcome.error;

        if (worker_start(worker, "the keeper", error) < 0 ||
            (device->driver &&
             driver_connect(device->driver, &device->streams[job->lane], error) < 0)) {
                job->done(job);
                return;
        }
        job->work.device = device->hal;
        job->job.run = run_job;
        job->job.finish = finish_job;
        job->is_unanswered = false;
        job->has_run = true;
        device->n_running++;
        worker_submit(worker, &job->job);
}

void kept_device_submit(struct device_job *job) {
        list_init(&job->job.link);
        job->has_run = false;
        if (job->device->phase == DEVICE_OPEN)
                kept_device_dispatch(job);
        else
                list_append(&job->device->waiting, &job->job.link);
}
