/* SPDX-License-Identifier: MIT */

/* Writes a keeper's records for its successor, and reads its predecessor's. */

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/text.h"
#include "daemon/keeper/handover.h"
#include "daemon/keeper/kinds.h"
#include "daemon/keeper/task.h"
#include "hal/host/owner.h"

/* From here on, RECORD() also defines the function. */
#include "proto/record-fields.h"

/* Each record follows its type. What a record refers to comes before it. */
enum {
        HANDED_KEEPER = 0x68616e01,
        HANDED_DRIVER,
        HANDED_KIND,
        HANDED_DEVICE,
        HANDED_SEGMENT,
        HANDED_CLIENT,
};

/* clang-format off */
RECORD(handed_keeper,
       (int32_t, listener, front_end, state)
       (const char *, process_name));

RECORD(handed_driver,
       (const char *, kind)
       (int32_t, pid, control));

/* Only one that has cards, which need not be disturbed by another search. */
RECORD(handed_kind,
       (const char *, name));

/* Followed by its keeper_device. */
RECORD(handed_device,
       (uint64_t, place, hal, newest_segment)
       (bool, needs_probe)
       (uint32_t, crashed)
       (const char *, node));

RECORD(handed_segment,
       (uint64_t, id, hal, size)
       (const char *, device)
       (uint32_t, uid)
       (uint64_t, canary_seed, canary_offset, canary_size)
       (int32_t, fd) /* on the host, and then @hal means nothing */
       (bool, is_backed));

RECORD(handed_client,
       (uint64_t, id)
       (int32_t, pid, lifeline, pidfd));
/* clang-format on */

#define PUT(out, type, ...)                         \
        do {                                        \
                wire_u32(out, &(uint32_t){ type }); \
                wire_put(out, __VA_ARGS__);         \
        } while (0)

/* NULL on a card. */
static struct host_segment *host_part(const struct kept_segment *segment) {
        return kept_device_is_host(segment->device) ? (struct host_segment *)(uintptr_t)segment->hal
                                                    : NULL;
}

static void put_all(struct keeper *keeper, struct wire *out) {
        char name[16] = "";

        prctl(PR_GET_NAME, name);
        PUT(out, HANDED_KEEPER, handed_keeper, keeper->listener.fd, keeper->link.stream.fd,
            keeper->state_fd, name);
        LIST_FOREACH (struct driver, driver, &keeper->drivers, link)
                PUT(out, HANDED_DRIVER, handed_driver, hal_kind_name(driver->kind), driver->pid,
                    driver->control.fd);
        LIST_FOREACH (struct kept_kind, kind, &keeper->kinds, link)
                if (kind->is_enumerated && !kind->is_due && kind->problem.code == 0)
                        PUT(out, HANDED_KIND, handed_kind, hal_kind_name(kind->config.name.kind));
        LIST_FOREACH (struct kept_device, device, &keeper->devices, link) {
                struct keeper_device description = kept_device_describe(device);

                if (kept_device_is_host(device))
                        continue;
                PUT(out, HANDED_DEVICE, handed_device, device->card->place, device->hal,
                    device->newest_segment, device->needs_probe, device->crashed,
                    device->info.node);
                wire_record(out, keeper_device, &description);
        }
        TREE_FOREACH (struct kept_segment, segment, &keeper->segments) {
                const struct host_segment *host = host_part(segment);

                PUT(out, HANDED_SEGMENT, handed_segment, segment->node.key, host ? 0 : segment->hal,
                    segment->size, segment->device->name, segment->uid, segment->canary.seed,
                    segment->canary.offset, segment->canary.size, host ? host->fd : -1,
                    host && host->backed);
        }
        TREE_FOREACH (struct kept_client, client, &keeper->clients)
                PUT(out, HANDED_CLIENT, handed_client, client->node.key, client->pid,
                    client->lifeline, client->pidfd);
}

int handover_write(struct keeper *keeper, struct error *error) {
        CLEANUP(wire_deinit) struct wire out = WIRE_WRITER;
        CLEANUP_CLOSE int fd = -1;

        put_all(keeper, &out);
        if (out.error)
                return fail_oom(error);
        fd = memfd_create("shmd-handover", MFD_CLOEXEC);
        if (fd < 0 || write(fd, out.data, out.position) != (ssize_t)out.position)
                return fail_errno(error, "cannot write down what it holds: %m");
        return take_fd(&fd);
}

void handover_set_inherited(struct keeper *keeper, bool inherited) {
        int flags = inherited ? 0 : FD_CLOEXEC;

        fcntl(keeper->listener.fd, F_SETFD, flags);
        fcntl(keeper->link.stream.fd, F_SETFD, flags);
        fcntl(keeper->state_fd, F_SETFD, flags);
        LIST_FOREACH (struct driver, driver, &keeper->drivers, link)
                fcntl(driver->control.fd, F_SETFD, flags);
        TREE_FOREACH (struct kept_segment, segment, &keeper->segments)
                if (host_part(segment))
                        fcntl(host_part(segment)->fd, F_SETFD, flags);
        TREE_FOREACH (struct kept_client, client, &keeper->clients) {
                fcntl(client->lifeline, F_SETFD, flags);
                fcntl(client->pidfd, F_SETFD, flags);
        }
}

/* Each of these reads a record, and only checks it if @keeper is NULL. */

static int take_keeper(struct keeper *keeper, struct wire *in) {
        struct handed_keeper record = {};

        if (wire_record(in, handed_keeper, &record) < 0 || !keeper)
                return in->error;
        prctl(PR_SET_NAME, record.process_name);
        keeper->listener.fd = record.listener;
        keeper->link.stream.fd = record.front_end;
        keeper->state_fd = record.state;
        return 0;
}

static int take_driver(struct keeper *keeper, struct wire *in) {
        struct handed_driver record = { .kind = "" };
        struct driver *driver;
        int r, kind;

        kind = wire_record(in, handed_driver, &record) ?: hal_kind_of(record.kind);
        if (kind < 0 || !keeper)
                return kind;
        r = driver_adopt(keeper, (size_t)kind, record.pid, record.control, &driver);
        if (r >= 0)
                driver->is_old = true;
        return r;
}

static int take_kind(struct keeper *keeper, struct wire *in) {
        struct handed_kind record = { "" };
        int number = wire_record(in, handed_kind, &record) ?: hal_kind_of(record.name);
        struct kept_kind *kind;

        if (number < 0 || !keeper)
                return number;
        kind = kept_kind_find(keeper, (size_t)number);
        kind->is_enumerated = true;
        kind->is_due = false;
        return 0;
}

static int take_device(struct keeper *keeper, struct wire *in) {
        struct keeper_device description = {};
        struct handed_device record = {};
        struct kept_device *device;
        struct lasting_card *card;
        struct hal_name name = {};
        struct error ignored;
        int r;

        r = wire_record(in, handed_device, &record) ?: wire_record(in, keeper_device, &description)
                                                    ?: hal_name_parse(description.name, &name, &ignored);
        if (r < 0 || !keeper)
                return r;
        card = lasting_get_card(keeper->lasting, name.kind,
                                &(struct hal_card){ .number = name.number, .place = record.place });
        if (!card)
                return -EBADMSG;
        device = kept_device_new(keeper, name.kind, card);
        if (!device)
                return -ENOMEM;

        device->info = description.info;
        text_copy(device->info.node, sizeof(device->info.node), record.node);
        device->is_untried = description.state == PROTO_DEVICE_OPENING;
        device->free = description.free;
        device->is_disabled = description.is_disabled;
        device->needs_probe = record.needs_probe;
        device->crashed = record.crashed;
        device->newest_segment = record.newest_segment;
        device->lost_up_to = description.lost_up_to;
        fail(&device->loss, -ESTALE, "%s", description.loss);
        if (!text_is_empty(description.problem))
                fail(&device->problem, -ENODEV, "%s", description.problem);
        LIST_FOREACH (struct driver, driver, &keeper->drivers, link)
                if ((uint32_t)driver->pid == description.driver_pid) {
                        driver->n_users++;
                        device->driver = driver;
                        device->hal = record.hal;
                        device->phase = DEVICE_OPEN;
                }
        return 0;
}

static int take_segment(struct keeper *keeper, struct wire *in) {
        struct handed_segment record = {};
        CLEANUP_FREE struct kept_segment *segment = NULL;
        struct kept_device *device;

        if (wire_record(in, handed_segment, &record) < 0 || !keeper)
                return in->error;
        device = kept_device_find(keeper, record.device);
        if (!device)
                return -EBADMSG;
        segment = malloc(sizeof(*segment));
        if (!segment)
                return -ENOMEM;
        if (record.fd >= 0) {
                struct host_segment *host = malloc(sizeof(*host));

                if (!host)
                        return -ENOMEM;
                *host = (struct host_segment){ record.fd, record.size, record.is_backed };
                record.hal = (uintptr_t)host;
        }
        *segment = (struct kept_segment){
                .node.key = record.id,
                .device = device,
                .hal = record.hal,
                .size = record.size,
                .canary = { record.canary_seed, record.canary_offset, record.canary_size },
                .uid = record.uid,
        };
        device->n_segments += !kept_segment_is_lost(segment);
        tree_insert(&keeper->segments, &TAKE(segment)->node);
        return 0;
}

static int take_client(struct keeper *keeper, struct wire *in) {
        struct handed_client record = {};
        struct kept_client *client;

        if (wire_record(in, handed_client, &record) < 0 || !keeper)
                return in->error;
        client = malloc(sizeof(*client));
        if (!client)
                return -ENOMEM;
        *client = (struct kept_client){ .node.key = record.id,
                                        .pid = record.pid,
                                        .lifeline = record.lifeline,
                                        .pidfd = record.pidfd };
        tree_insert(&keeper->clients, &client->node);
        return 0;
}

int handover_read(struct keeper *keeper, int fd, struct error *error) {
        static int (*const functions[])(struct keeper *, struct wire *) = {
                take_keeper, take_driver, take_kind, take_device, take_segment, take_client,
        };
        off_t size = lseek(fd, 0, SEEK_END);
        void *data = size < 0 ? MAP_FAILED : mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, fd, 0);
        struct wire in = wire_reader(data, (size_t)size);
        int r = 0;

        if (data == MAP_FAILED)
                return fail_errno(error, "cannot read what the running keeper hands over: %m");
        while (r >= 0 && wire_has_more(&in)) {
                uint32_t type = 0;

                wire_u32(&in, &type);
                type -= HANDED_KEEPER;
                r = type < ARRAY_SIZE(functions) ? functions[type](keeper, &in) : -EBADMSG;
        }
        munmap(data, (size_t)size);
        return r < 0 ? fail(error, r, "cannot take what the running keeper hands over: %m") : 0;
}
