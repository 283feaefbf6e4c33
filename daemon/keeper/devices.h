/* SPDX-License-Identifier: MIT */

/* The keeper's devices, and the jobs that run on them. */

#pragma once

#include "daemon/keeper/drivers.h"

/* The kinds of work. A device has a worker for each, so that quick work never queues behind slow
 * work. */
enum lane {
        LANE_ADMIT,
        LANE_SMALL,
        LANE_LARGE,
        LANE_QUERY,
        LANE_BACK,
        LANE_COPY,
        N_LANES
};

struct device_job {
        struct job job;
        struct kept_device *device;
        enum lane lane;
        int pidfd; /* unless -1, the work is not done once that process has exited */
        int fd;    /* unless -1, it goes to the driver process with the work */
        struct work work;
        struct work_outcome outcome;
        bool has_run;       /* it has reached a worker */
        bool is_unanswered; /* its driver process has gone */
        void (*done)(struct device_job *job);
};

struct kept_device {
        struct list link;
        struct keeper *keeper;
        const struct hal_owner *owner;
        char name[HAL_NAME_MAX];
        struct device_config config;
        struct lasting_card *card;
        struct hal_device_info info; /* has only the identity until it has been open once */
        uint64_t free;               /* as the driver last told */
        bool is_disabled;            /* by the configuration */

        enum {
                DEVICE_CLOSED,
                DEVICE_OPENING,
                DEVICE_OPEN,
                DEVICE_CLOSING,
                DEVICE_DYING, /* its driver process is ending, and has yet to be reaped */
        } phase;
        struct driver *driver; /* NULL for the host, and while it is closed */
        uint64_t hal;
        bool is_untried;    /* it has not worked or failed since it was found or enabled */
        uint64_t search_by; /* until then at most, it waits to learn whether it was replaced */

        struct error problem; /* its code is 0 unless it has failed */
        bool needs_probe;     /* being open does not prove that it works again */
        bool is_probing, cannot_close;
        struct backoff backoff;
        enum {
                CRASHED_NOT,
                CRASHED_AMONG_OTHERS,
                CRASHED_ALONE,
        } crashed; /* whether a shared driver process died while trying it; reset once it works */

        size_t n_segments;
        uint64_t newest_segment;
        uint64_t lost_up_to; /* segments with ids up to this went with a driver process */
        struct error loss;

        struct worker workers[N_LANES];
        struct stream streams[N_LANES]; /* to the driver process */
        struct list waiting;            /* jobs, until it is open */
        size_t n_running;
        uint64_t last_used;
        struct device_job own; /* opens, probes or closes it */

        uint32_t announced_state;
        bool has_news;
};

/* Starts closed. NULL without memory. */
struct kept_device *kept_device_new(struct keeper *keeper, size_t kind, struct lasting_card *card);
/* NULL if there is none. */
struct kept_device *kept_device_find(struct keeper *keeper, const char *name);
int kept_device_open_host(struct keeper *keeper, struct error *error);

static inline bool kept_device_is_host(const struct kept_device *device) {
        return device->config.name.kind == HAL_KIND_HOST;
}

static inline bool kept_device_is_enabled(const struct kept_device *device) {
        return !device->is_disabled && !device->card->is_drained;
}

/* -ENODEV unless it takes new segments, as soon as it is open. */
int kept_device_check(const struct kept_device *device, struct error *error);
/* Has it tried at once, if it is enabled and not ready. */
void kept_device_retry(struct kept_device *device);
struct keeper_device kept_device_describe(const struct kept_device *device);
/* Tells the front end its present state. */
void kept_device_announce(struct kept_device *device);

/* Opens the device first if need be. @job's done() follows, perhaps from within this call. */
void kept_device_submit(struct device_job *job);
/* Runs it now, as for one that opens or closes the device. */
void kept_device_dispatch(struct device_job *job);

/* These are for cards.c. The first announces only a change. */
void kept_device_announce_news(struct kept_device *device);
void kept_device_set_failed(struct kept_device *device, const struct error *problem);
/* For all cards of its driver process at once, while it is still known which were being tried. */
void kept_device_set_dying(struct kept_device *device);
