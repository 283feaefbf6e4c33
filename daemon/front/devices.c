/* SPDX-License-Identifier: MIT */

/* Keeps the model's devices up to date with what the keeper knows. */

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/front/devices.h"
#include "daemon/front/grants.h"
#include "daemon/model/loss.h"
#include "daemon/model/parking.h"
#include "daemon/model/resident.h"
#include "daemon/model/set-aside.h"
#include "daemon/model/waitlist.h"

/* How long a listing waits for the drivers before it shows what they said last. */
#define QUERY_WAIT_USEC (500 * USEC_PER_MSEC)

static bool devices_have_answered(const struct model *model) {
        for (size_t i = 0; i < HAL_N_KINDS; i++)
                if (!model->kinds[i].enumerated)
                        return false;
        TREE_FOREACH (struct device, device, &model->devices)
                if (device->querying || device->state == PROTO_DEVICE_OPENING)
                        return false;
        return true;
}

static void continue_listings(struct server *server) {
        if (devices_have_answered(&server->model))
                LIST_FOREACH (struct request, request, &server->query_waiters, link)
                        request_continue(request, NULL);
}

static void on_queried(struct server *server, struct keeper_reply *reply) {
        struct device *device = reply->pointer;
        struct msg_number free_bytes;

        device->querying = false;
        if (!reply->error && wire_record(&reply->packet->payload, msg_number, &free_bytes) >= 0)
                device->free = free_bytes.value;
        continue_listings(server);
}

static void query_device(struct server *server, struct device *device) {
        struct packet *packet;

        if ((device->state != PROTO_DEVICE_READY && device->state != PROTO_DEVICE_DRAINING) ||
            device->querying)
                return;
        packet = KEEPER_PACKET(server, KEEPER_QUERY, msg_text, device->name);
        device->querying = keeper_call(server, packet, on_queried, 0, device) >= 0;
}

void devices_query(struct server *server) {
        TREE_FOREACH (struct device, device, &server->model.devices)
                query_device(server, device);
}

static void on_query_timeout(struct model *model, struct timer *timer) {
        request_continue(CONTAINER_OF(timer, struct request, timer), NULL);
}

int devices_query_for(struct request *request) {
        devices_query(request->server);
        list_append(&request->server->query_waiters, &request->link);
        request->timer.expire = on_query_timeout;
        timer_arm(request->model, &request->timer, now_usec() + QUERY_WAIT_USEC);
        return REQUEST_PENDING;
}

static void tell_configuration(struct server *server, const struct device *device) {
        bool is_on;

        if (!server->model.config || !server->keeper.has_drivers || !device->reported)
                return;
        is_on = config_for_device(server->model.config, device->hal_name).enable != SWITCH_OFF;
        if (is_on == device->is_disabled)
                keeper_call(server,
                            KEEPER_PACKET(server, KEEPER_SWITCH, keeper_switch, device->name,
                                          .by_configuration = true, .is_on = is_on),
                            NULL, 0, NULL);
}

void devices_tell_configuration(struct server *server) {
        TREE_FOREACH (struct device, device, &server->model.devices)
                tell_configuration(server, device);
}

static void log_device(const struct device *device) {
        struct log_subject subject = { .device = device->name };
        bool has_failed = device->state == PROTO_DEVICE_FAILED;
        struct error error;

        if (device->state == PROTO_DEVICE_READY) {
                subject.message_id = MESSAGE_DEVICE_READY;
                log_entry(device->hal_name.kind == HAL_KIND_HOST ? LOG_DEBUG : LOG_INFO, &subject,
                          "%s is ready: %s with %s, driver %s, route %s.", device->name,
                          device->info.model, SIZE_TEXT(device->info.total), device->info.driver,
                          device->info.route);
        } else if (device_check_in_use(device, &error) < 0) {
                subject.message_id = has_failed ? MESSAGE_DEVICE_FAILED : MESSAGE_DEVICE_DRAINED;
                log_entry(has_failed ? LOG_ERR : LOG_NOTICE, &subject, "%s.", error.text);
        }
}

static bool info_makes_sense(const struct hal_device_info *info) {
        return is_power_of_two(info->granularity) && info->granularity <= GIB &&
               is_power_of_two(info->alignment) && info->alignment >= POOL_QUANTUM &&
               info->alignment <= min_u64(info->granularity, PROTO_ALIGNMENT_MAX);
}

static const char *reason_for(const struct keeper_device *record) {
        if (record->state != PROTO_DEVICE_DRAINING && record->state != PROTO_DEVICE_OFF)
                return record->problem;
        return record->is_disabled ? "it has Enable=no in shmd.conf"
                                   : "an administrator drained it, until shmctl enable";
}

static void take_record(struct device *device, const struct keeper_device *record) {
        device->reported = true;
        device->state = record->state;
        device->info = record->info;
        text_copy(device->problem, sizeof(device->problem), reason_for(record));
        device->free = record->free ?: device->free;
        device->is_disabled = record->is_disabled;
        device->driver.pid = record->driver_pid;
        device->driver.is_old = record->driver_is_old;
        device->driver.n_restarts = record->n_restarts;
        device->lost_up_to = record->lost_up_to;
        text_copy(device->loss, sizeof(device->loss), record->loss ?: "");
        device->node_file.exists = record->node.exists;
        device->node_file.uid = record->node.uid;
        device->node_file.gid = record->node.gid;
        device->node_file.mode = record->node.mode;
        device->node_file.number = record->node_number;
        text_copy(device->node_file.path, sizeof(device->node_file.path), record->node.path);
}

static void follow_state(struct server *server, struct device *device) {
        struct model *model = &server->model;

        if (device->state != PROTO_DEVICE_READY)
                segments_reclaim(model, device, NULL);
        else
                device_report_set_aside(model, device);
        parking_follow_card(model, device);
        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (heap->device == device)
                        waitlist_retry_all(model, heap);
        if (!list_is_empty(&server->query_waiters))
                query_device(server, device);
}

static int handle_device(struct server *server, struct wire *payload) {
        struct keeper_device record = {};
        bool changed, has_news, has_lost;
        struct device *device;
        struct hal_name name;
        struct error ignored;

        if (wire_record(payload, keeper_device, &record) < 0 ||
            record.state >= PROTO_N_DEVICE_STATES ||
            ((record.state == PROTO_DEVICE_READY || record.info.granularity != 0) &&
             !info_makes_sense(&record.info)))
                return -EBADMSG;
        if (hal_name_parse(record.name, &name, &ignored) < 0)
                return 0; /* a newer keeper's kind */
        device = device_get_reported(&server->model, name);
        if (!device)
                return -ENOMEM;

        changed = device->state != record.state;
        has_news = changed || strcmp(device->problem, reason_for(&record)) != 0;
        has_lost = device->lost_up_to != record.lost_up_to;
        take_record(device, &record);
        device_configure(&server->model, device);
        tell_configuration(server, device);
        if (has_news)
                log_device(device);
        if (has_lost) {
                grants_forget_all(server);
                device_lose_memory(&server->model, device);
        }
        if (changed)
                follow_state(server, device);
        if (changed || has_lost)
                residents_follow_device(&server->model, device);
        return changed;
}

static int handle_kind(struct server *server, struct wire *payload) {
        struct keeper_kind record;
        struct error problem = {};
        int kind;

        if (wire_record(payload, keeper_kind, &record) < 0)
                return -EBADMSG;
        kind = hal_kind_find(record.name, strlen(record.name));
        if (kind < 0)
                return 0;

        if (record.result.code < 0)
                fail(&problem, record.result.code, "%s", record.result.text);
        /* It is told again after each try. */
        if (server->model.kinds[kind].enumerated &&
            strcmp(problem.text, server->model.kinds[kind].problem.text) == 0)
                return 0;
        if (problem.code < 0)
                log_message(kind_is_broken(&problem) ? LOG_ERR : LOG_DEBUG, MESSAGE_DEVICE_FAILED,
                            "There are no %s devices: %s.", record.name, problem.text);
        devices_mark_enumerated(&server->model, (size_t)kind, &problem);
        return 1;
}

int devices_handle_event(struct server *server, struct received *packet) {
        int r = 0;

        if (packet->header.type == KEEPER_DEVICE)
                r = handle_device(server, &packet->payload);
        else if (packet->header.type == KEEPER_KIND)
                r = handle_kind(server, &packet->payload);
        if (r > 0) {
                requests_wake(&server->device_waiters);
                continue_listings(server);
        }
        return r;
}
