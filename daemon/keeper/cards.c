/* SPDX-License-Identifier: MIT */

/*
 * The life of a card. It is opened once to describe it, and then only while it is used. One that
 * has failed is tried again, ever more slowly.
 */

#include "daemon/keeper/cards.h"
#include "base/text.h"

#define IDLE_USEC (5 * USEC_PER_SEC)

static void start_own(struct kept_device *device, enum lane lane, struct work work,
                      void (*done)(struct device_job *job)) {
        device->own = (struct device_job){
                .device = device, .lane = lane, .pidfd = -1, .fd = -1, .work = work, .done = done
        };
        kept_device_dispatch(&device->own);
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
        if (device->crashed == CRASHED_ALONE)
                fail(&problem, -ENODEV,
                     "%s while trying it, so it waits until the other cards hold nothing, or for "
                     "shmctl enable",
                     problem.text);
        device->card->n_restarts++;
        set_closed(device);
        kept_device_set_failed(device, &problem);
        kept_device_announce_news(device);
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
                kept_device_set_failed(device, &job->outcome.error);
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

static void set_working(struct kept_device *device) {
        device->problem.code = 0;
        device->crashed = CRASHED_NOT;
        device->is_untried = device->needs_probe = device->cannot_close = false;
}

static void on_probed(struct device_job *job) {
        struct kept_device *device = job->device;

        device->is_probing = false;
        if (job->outcome.error.code < 0)
                kept_device_set_failed(device, &job->outcome.error);
        else
                set_working(device);
}

static void start_probe(struct kept_device *device) {
        device->is_probing = true;
        start_own(device, LANE_QUERY,
                  (struct work){ .type = WORK_PROBE, .size = device->info.granularity }, on_probed);
}

/* A card that was only counted is told by its place from now on, and may have been replaced. */
static void note_card(struct kept_device *device, struct work_outcome *outcome) {
        if (device->driver->is_shared || !*outcome->info.identity)
                return;
        if (!lasting_set_place(device->keeper->lasting, device->config.name.kind, device->card,
                               outcome->place))
                fail(&outcome->error, -ENODEV,
                     "cards have changed slots since they were counted; stop and start shmd");
        else
                text_copy(device->info.identity, HAL_IDENTITY_MAX, outcome->info.identity);
}

static void on_opened(struct device_job *job) {
        struct kept_device *device = job->device;

        if (device->phase != DEVICE_OPENING)
                return;
        note_card(device, &job->outcome);
        if (job->outcome.error.code < 0) {
                kept_device_set_failed(device, &job->outcome.error);
                start_closing(device);
                return;
        }
        device->phase = DEVICE_OPEN;
        device->hal = job->outcome.made;
        device->info = job->outcome.info;
        device->free = job->outcome.size;
        device->has_news = true;
        if (!device->needs_probe)
                set_working(device);
}

/* A card that may have crashed a shared process is tried alone, and one that has done so alone
 * only while no other card's memory is at stake. */
static bool may_open(const struct kept_device *device) {
        if (device->crashed == CRASHED_NOT)
                return true;
        LIST_FOREACH (struct kept_device, other, &device->keeper->devices, link)
                if (other->config.name.kind == device->config.name.kind &&
                    (other->phase == DEVICE_OPENING ||
                     (other->phase == DEVICE_OPEN && other->crashed != CRASHED_NOT)))
                        return false;
        return device->crashed == CRASHED_AMONG_OTHERS || !others_hold_memory(device);
}

static void start_opening(struct kept_device *device) {
        struct error error;
        int r = driver_get(device->keeper, &device->config, device->name, device->card->place,
                           device->info.identity, &device->driver, &error);

        if (r < 0)
                kept_device_set_failed(device, &error);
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
                kept_device_announce_news(device);
                refuse_waiting(device);
        }
        if (!kept_device_is_enabled(device))
                return NEVER;
        if (has_failed && now < device->backoff.next_try)
                return device->backoff.next_try;
        if (now < device->search_by)
                return device->search_by;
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
                kept_device_dispatch(job);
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
        if (device->phase != DEVICE_CLOSED && device->driver->has_ended) {
                if (device->phase != DEVICE_CLOSING)
                        kept_device_set_dying(device);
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

                if (kept_device_is_host(device))
                        continue;
                deadline = min_u64(deadline, work_on(device, now));
                /* A step that failed at once brings no event, so the next is due without one. */
                if (had_failed != (device->problem.code < 0) ||
                    n_failures != device->backoff.n_failures)
                        deadline = now;
                kept_device_announce_news(device);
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
