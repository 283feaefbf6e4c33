/* SPDX-License-Identifier: MIT */

/*
 * The life of a device. A card is opened once to describe it, and then only while it is used. One
 * that has failed is tried again, ever more slowly.
 */

#include <poll.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "base/text.h"
#include "daemon/keeper/devices.h"

#define HOST_THREADS_MAX 64
#define IDLE_USEC (5 * USEC_PER_SEC)

static bool is_host(const struct kept_device *device) {
        return device->config.name.kind == HAL_KIND_HOST;
}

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
        if (is_host(device)) {
                device->workers[LANE_SMALL].max_threads = HOST_THREADS_MAX;
                device->workers[LANE_LARGE].max_threads = HOST_THREADS_MAX;
        }
        list_init(&device->waiting);
        list_init(&device->link);
        list_append(&keeper->devices, &device->link);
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

uint32_t kept_device_state(const struct kept_device *device) {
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
        if (device->phase == DEVICE_CLOSED) {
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
        if (*record.node.path && stat(record.node.path, &node) == 0)
                record.node = (struct keeper_node){ true, node.st_uid, node.st_gid,
                                                    node.st_mode & 0777, record.node.path };
        wire_record(&packet->wire, keeper_device, &record);
        link_send(&device->keeper->link, packet);
}

static void announce_news(struct kept_device *device) {
        if (device->has_news || device->announced_state != kept_device_state(device))
                kept_device_announce(device);
}

static void set_failed(struct kept_device *device, const struct error *problem) {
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
        else if (is_host(device))
                work_perform(device->owner, &job->work, &job->outcome);
        else
                job->is_unanswered =
                        !driver_call(&device->streams[job->lane], &job->work, &job->outcome);
}

/* For all of the process's cards at once, while it is still known which were being opened. */
static void set_dying(struct kept_device *device) {
        struct driver *driver = device->driver;
        size_t n_opening = 0;

        LIST_FOREACH (struct kept_device, other, &device->keeper->devices, link)
                n_opening += other->driver == driver && other->phase == DEVICE_OPENING;
        LIST_FOREACH (struct kept_device, other, &device->keeper->devices, link) {
                if (other->driver != driver)
                        continue;
                if (driver->is_shared && other->phase == DEVICE_OPENING)
                        other->crashed = n_opening > 1 ? CRASHED_AMONG_OTHERS : CRASHED_ALONE;
                other->phase = DEVICE_DYING;
        }
        driver_kill(driver);
}

static void finish_job(struct job *base) {
        struct device_job *job = CONTAINER_OF(base, struct device_job, job);
        struct kept_device *device = job->device;

        device->n_running--;
        device->last_used = now_usec();
        /* Its answer waits for the reason. */
        if (job->is_unanswered && !device->keeper->is_stopping) {
                set_dying(device);
                if (job != &device->own)
                        list_append(&device->waiting, &job->job.link);
                return;
        }
        if (job->outcome.is_fatal && device->problem.code == 0) {
                set_failed(device, &job->outcome.error);
                device->needs_probe = true;
                announce_news(device);
        }
        job->done(job);
}

static void dispatch(struct device_job *job) {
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
                dispatch(job);
        else
                list_append(&job->device->waiting, &job->job.link);
}

static void start_own(struct kept_device *device, enum lane lane, struct work work,
                      void (*done)(struct device_job *job)) {
        device->own = (struct device_job){
                .device = device, .lane = lane, .pidfd = -1, .work = work, .done = done
        };
        dispatch(&device->own);
}

/* In order, though done() may add to the list. */
static void refuse_waiting(struct kept_device *device) {
        struct list jobs;

        list_init(&jobs);
        list_splice(&jobs, &device->waiting);
        LIST_FOREACH (struct device_job, job, &jobs, job.link) {
                list_remove(&job->job.link);
                if (job->work.segment)
                        job->outcome.error = device->loss;
                else
                        kept_device_check(device, &job->outcome.error);
                job->done(job);
        }
}

static void set_closed(struct kept_device *device) {
        for (size_t i = 0; i < N_LANES; i++) {
                stream_deinit(&device->streams[i]);
                stream_init(&device->streams[i], -1, true);
        }
        device->driver = driver_put(device->driver);
        device->hal = 0;
        device->phase = DEVICE_CLOSED;
        device->has_news = true;
}

/* Its process has died, and every job on it has come back. */
static void lose(struct kept_device *device) {
        struct error problem;

        fail(&problem, -ENODEV, "its driver process (pid %d) %s", device->driver->pid,
             device->driver->fate);
        if (device->n_segments > 0) {
                fail(&device->loss, -ESTALE, "%s lost its memory when %s", device->name,
                     problem.text);
                device->lost_up_to = device->newest_segment;
                device->n_segments = 0;
        }
        device->card->n_restarts++;
        set_closed(device);
        set_failed(device, &problem);
        announce_news(device);
        refuse_waiting(device);
}

static bool others_hold_memory(const struct kept_device *device) {
        LIST_FOREACH (struct kept_device, other, &device->keeper->devices, link)
                if (other != device && other->config.name.kind == device->config.name.kind &&
                    other->n_segments > 0)
                        return true;
        return false;
}

static void on_closed(struct device_job *job) {
        struct kept_device *device = job->device;

        if (device->phase != DEVICE_CLOSING)
                return;
        if (job->outcome.error.code == 0) {
                set_closed(device);
        } else if (device->driver->n_users == 1) {
                driver_kill(device->driver);
        } else {
                device->phase = DEVICE_OPEN;
                device->cannot_close = device->needs_probe = true;
                set_failed(device, &job->outcome.error);
        }
}

static void start_closing(struct kept_device *device) {
        device->phase = DEVICE_CLOSING;
        device->cannot_close = false;
        if (!device->driver->is_shared)
                driver_kill(device->driver);
        else if (!device->hal)
                set_closed(device);
        else
                start_own(device, LANE_SMALL, (struct work){ .type = WORK_CLOSE }, on_closed);
}

static void on_probed(struct device_job *job) {
        struct kept_device *device = job->device;

        device->is_probing = false;
        if (job->outcome.error.code < 0) {
                set_failed(device, &job->outcome.error);
                return;
        }
        device->problem.code = 0;
        device->needs_probe = device->cannot_close = false;
}

static void start_probe(struct kept_device *device) {
        device->is_probing = true;
        start_own(device, LANE_QUERY,
                  (struct work){ .type = WORK_PROBE, .size = device->info.granularity }, on_probed);
}

static void on_opened(struct device_job *job) {
        struct kept_device *device = job->device;

        if (device->phase != DEVICE_OPENING)
                return;
        device->crashed = CRASHED_NOT;
        if (job->outcome.error.code < 0) {
                set_failed(device, &job->outcome.error);
                start_closing(device);
                return;
        }
        device->phase = DEVICE_OPEN;
        device->hal = job->outcome.made;
        device->info = job->outcome.info;
        device->is_untried = false;
        device->has_news = true;
        if (!device->needs_probe)
                device->problem.code = 0;
}

/* A card that may have crashed a shared process is opened alone, and one that has done so alone
 * only while no other card's memory is at stake. */
static bool may_open(const struct kept_device *device) {
        if (device->crashed == CRASHED_NOT)
                return true;
        LIST_FOREACH (struct kept_device, other, &device->keeper->devices, link)
                if (other->config.name.kind == device->config.name.kind &&
                    other->phase == DEVICE_OPENING)
                        return false;
        return device->crashed == CRASHED_AMONG_OTHERS || !others_hold_memory(device);
}

static void start_opening(struct kept_device *device) {
        struct error error;
        int r = driver_get(device->keeper, &device->config, device->name, device->info.identity,
                           &device->driver, &error);

        if (r < 0)
                set_failed(device, &error);
        if (r <= 0)
                return;
        device->phase = DEVICE_OPENING;
        device->has_news = true;
        start_own(device, LANE_SMALL,
                  (struct work){ .type = WORK_OPEN,
                                 .number = device->config.name.number,
                                 .settings = device->config.settings },
                  on_opened);
}

static uint64_t work_closed(struct kept_device *device, uint64_t now) {
        bool has_failed = device->problem.code < 0;

        if (has_failed || !kept_device_is_enabled(device)) {
                announce_news(device);
                refuse_waiting(device);
        }
        if (!kept_device_is_enabled(device))
                return NEVER;
        if (has_failed && now < device->backoff.next_try)
                return device->backoff.next_try;
        if ((has_failed || device->is_untried || !list_is_empty(&device->waiting)) &&
            may_open(device))
                start_opening(device);
        return NEVER;
}

static uint64_t work_open(struct kept_device *device, uint64_t now) {
        bool has_failed = device->problem.code < 0, is_enabled = kept_device_is_enabled(device);
        bool may_retry = now >= device->backoff.next_try;
        struct device_job *job;
        uint64_t closing;

        while ((job = LIST_FIRST(&device->waiting, struct device_job, job.link))) {
                list_remove(&job->job.link);
                dispatch(job);
        }
        if (device->is_probing)
                return NEVER;
        if (device->needs_probe && is_enabled && may_retry) {
                start_probe(device);
                return NEVER;
        }

        if (device->n_segments > 0 || device->n_running > 0)
                closing = NEVER;
        else if (device->cannot_close)
                closing = device->backoff.next_try;
        else if (has_failed || !is_enabled || device->driver->is_old)
                closing = now;
        else
                closing = device->last_used + IDLE_USEC;
        if (now >= closing)
                start_closing(device);
        return min_u64(closing,
                       device->needs_probe && !may_retry ? device->backoff.next_try : NEVER);
}

static uint64_t work_on(struct kept_device *device, uint64_t now) {
        if (device->driver && device->driver->has_ended) {
                if (device->phase != DEVICE_CLOSING)
                        set_dying(device);
                if (device->n_running > 0)
                        return NEVER;
                device->is_probing = device->cannot_close = false;
                if (device->phase == DEVICE_DYING)
                        lose(device);
                else
                        set_closed(device);
        }
        if (device->phase == DEVICE_CLOSED)
                return work_closed(device, now);
        return device->phase == DEVICE_OPEN ? work_open(device, now) : NEVER;
}

uint64_t kept_devices_work(struct keeper *keeper) {
        uint64_t deadline = NEVER, now = now_usec();

        LIST_FOREACH (struct kept_device, device, &keeper->devices, link) {
                bool had_failed = device->problem.code < 0;
                unsigned n_failures = device->backoff.n_failures;

                if (is_host(device))
                        continue;
                deadline = min_u64(deadline, work_on(device, now));
                /* A step that failed at once brings no event, so the next is due without one. */
                if (had_failed != (device->problem.code < 0) ||
                    n_failures != device->backoff.n_failures)
                        deadline = now;
                announce_news(device);
        }
        return deadline;
}

bool kept_devices_are_quiet(struct keeper *keeper) {
        LIST_FOREACH (struct kept_device, device, &keeper->devices, link)
                if (device->n_running > 0 || !list_is_empty(&device->waiting) ||
                    (device->phase != DEVICE_OPEN && device->phase != DEVICE_CLOSED))
                        return false;
        return true;
}
