/* SPDX-License-Identifier: MIT */

/* Finding and opening devices, each on a thread of its own so that none delays another. */

#include <string.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "base/text.h"
#include "daemon/keeper/devices.h"

#define HOST_THREADS_MAX 64

void kept_device_announce(struct kept_device *device) {
        struct keeper_device record = { .name = device->name, .state = device->state };
        struct packet *packet = link_event(&device->keeper->link, KEEPER_DEVICE);
        struct stat node = {};

        if (!packet)
                return;
        if (device->state == PROTO_DEVICE_FAILED)
                record.problem = device->error.text;
        if (device->state == PROTO_DEVICE_READY) {
                record.info = device->info;
                if (device->owner->back)
                        record.info.memory_limit = cgroup_own_memory().limit;
                /* The front end's sandbox hides /dev from it. */
                record.node.path = device->config.node ?: device->info.node;
                if (*record.node.path && stat(record.node.path, &node) == 0)
                        record.node = (struct keeper_node){ .exists = true,
                                                            .uid = node.st_uid,
                                                            .gid = node.st_gid,
                                                            .mode = node.st_mode & 0777,
                                                            .path = record.node.path };
        }
        wire_record(&packet->wire, keeper_device, &record);
        link_send(&device->keeper->link, packet);
}

static void announce_kind(struct kept_kind *kind) {
        struct packet *packet = link_event(&kind->keeper->link, KEEPER_KIND);
        struct keeper_kind record = { .name = hal_kind_name(kind->config.name.kind) };

        if (!packet)
                return;
        if (kind->result < 0)
                record.result = (struct msg_result){ kind->result, kind->error.text };
        wire_record(&packet->wire, keeper_kind, &record);
        link_send(&kind->keeper->link, packet);
}

void kept_devices_announce(struct keeper *keeper) {
        LIST_FOREACH (struct kept_device, device, &keeper->devices, link)
                kept_device_announce(device);
        for (size_t i = 0; i < HAL_N_KINDS; i++)
                if (keeper->kinds[i].is_enumerated)
                        announce_kind(&keeper->kinds[i]);
}

/* The host's jobs cannot block, and run at once, so that it is ready for the first client. */
static int start_job(size_t kind, struct worker *worker, struct job *job, struct error *error) {
        if (kind == HAL_KIND_HOST) {
                job->run(job);
                job->finish(job);
                return 0;
        }
        if (worker_start(worker, "the keeper", error) < 0)
                return error->code;
        worker_submit(worker, job);
        return 0;
}

static void run_open(struct job *job) {
        struct kept_device *device = CONTAINER_OF(job, struct kept_device, opening);

        device->result = device->owner->open(&device->config.settings, device->config.name.number,
                                             &device->hal, &device->info, &device->error);
}

static void finish_open(struct job *job) {
        struct kept_device *device = CONTAINER_OF(job, struct kept_device, opening);

        device->state = device->result < 0 ? PROTO_DEVICE_FAILED : PROTO_DEVICE_READY;
        kept_device_announce(device);
}

static int add_device(struct keeper *keeper, struct hal_name name, struct error *error) {
        struct kept_device *device = malloc(sizeof(*device));

        if (!device)
                return fail_oom(error);
        *device = (struct kept_device){ .keeper = keeper,
                                        .owner = hal_owner(name.kind),
                                        .config = config_for_device(keeper->config, name),
                                        .state = PROTO_DEVICE_OPENING,
                                        .opening = { .run = run_open, .finish = finish_open } };
        hal_name_format(name, device->name);
        for (size_t i = 0; i < N_LANES; i++)
                worker_init(&device->workers[i], &keeper->completions);
        /* A client can hold the lock of its segment's file for as long as it likes. */
        if (name.kind == HAL_KIND_HOST) {
                device->workers[LANE_SMALL].max_threads = HOST_THREADS_MAX;
                device->workers[LANE_LARGE].max_threads = HOST_THREADS_MAX;
        }
        list_init(&device->link);
        list_append(&keeper->devices, &device->link);

        kept_device_announce(device);
        if (start_job(name.kind, &device->workers[LANE_SMALL], &device->opening, &device->error) <
            0) {
                device->result = device->error.code;
                finish_open(&device->opening);
        }
        return 0;
}

static void run_enumerate(struct job *job) {
        struct kept_kind *kind = CONTAINER_OF(job, struct kept_kind, enumerating);

        kind->result = hal_owner(kind->config.name.kind)
                               ->enumerate(&kind->config.settings, kind->numbers, &kind->error);
}

static void finish_enumerate(struct job *job) {
        struct kept_kind *kind = CONTAINER_OF(job, struct kept_kind, enumerating);

        for (int i = 0; i < kind->result; i++) {
                struct hal_name name = { kind->config.name.kind, kind->numbers[i] };

                if (add_device(kind->keeper, name, &kind->error) < 0)
                        kind->result = kind->error.code;
        }
        kind->is_enumerated = true;
        announce_kind(kind);
}

int kept_devices_discover(struct keeper *keeper, struct error *error) {
        for (size_t i = 0; i < HAL_N_KINDS; i++) {
                struct device_config config = config_for_kind(keeper->config, i);

                if (hal_owner(i)->set_environment &&
                    hal_owner(i)->set_environment(&config.settings, error) < 0)
                        return error->code;
        }

        for (size_t i = 0; i < HAL_N_KINDS; i++) {
                struct kept_kind *kind = &keeper->kinds[i];
                int r;

                kind->keeper = keeper;
                kind->config = config_for_kind(keeper->config, i);
                kind->enumerating =
                        (struct job){ .run = run_enumerate, .finish = finish_enumerate };
                worker_init(&kind->worker, &keeper->completions);
                r = start_job(i, &kind->worker, &kind->enumerating, error);
                if (r < 0)
                        return r;
                if (i == HAL_KIND_HOST && kind->result < 0)
                        return fail(error, kind->result, "%s", kind->error.text);
        }
        return 0;
}

int kept_device_find(struct keeper *keeper, const char *name, struct kept_device **ret,
                     struct error *error) {
        LIST_FOREACH (struct kept_device, device, &keeper->devices, link)
                if (device->state == PROTO_DEVICE_READY && strcmp(device->name, name) == 0) {
                        *ret = device;
                        return 0;
                }
        return fail(error, -ENODEV, "the keeper has no open device %.64s", name);
}
