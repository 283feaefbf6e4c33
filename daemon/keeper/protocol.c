/* SPDX-License-Identifier: MIT */

/* The layouts of the keeper's records. A field is only ever added at the end. */

#include "proto/listings.h"

/* From here on, RECORD() also defines the function. */
#include "proto/record-fields.h"

#include "daemon/keeper/protocol.h"

void keeper_request_fields(struct wire *wire, struct keeper_request *record) {
        wire_u64(wire, &record->serial);
        if (wire->writing || wire_has_more(wire))
                wire_u32(wire, &record->uid);
}

void keeper_create_fields(struct wire *wire, struct keeper_create *record) {
        wire_u64(wire, &record->segment);
        wire_u64(wire, &record->size);
        wire_string(wire, &record->device);
        wire_bool(wire, &record->wants_handle);
        wire_bool(wire, &record->fabric);
        wire_bool(wire, &record->sealable);
        wire_record(wire, keeper_canary, &record->canary);
        if (!wire->writing && !wire_has_more(wire))
                return;
        wire_bool(wire, &record->backed);
        wire_u32(wire, &record->uid);
        wire_u64(wire, &record->spare);
}

void keeper_device_fields(struct wire *wire, struct keeper_device *record) {
        struct hal_device_info *info = &record->info;

        wire_string(wire, &record->name);
        wire_u32(wire, &record->state);
        wire_string(wire, &record->problem);
        wire_u64(wire, &info->total);
        wire_u64(wire, &info->granularity);
        wire_u64(wire, &info->alignment);
        wire_u64(wire, &info->features);
        wire_u64(wire, &info->server);
        wire_chars(wire, info->model, sizeof(info->model));
        wire_chars(wire, info->driver, sizeof(info->driver));
        wire_chars(wire, info->route, sizeof(info->route));
        wire_record(wire, keeper_node, &record->node);
        wire_chars(wire, info->identity, sizeof(info->identity));
        if (wire->writing || wire_has_more(wire))
                wire_u64(wire, &info->memory_limit);
        if (!wire->writing && !wire_has_more(wire))
                return;
        wire_u32(wire, &record->driver_pid);
        wire_bool(wire, &record->driver_is_old);
        wire_bool(wire, &record->is_disabled);
        wire_u64(wire, &record->n_restarts);
        wire_u64(wire, &record->lost_up_to);
        wire_string(wire, &record->loss);
        wire_u64(wire, &record->free);
        if (wire->writing ? record->node_number != 0 : wire_has_more(wire))
                wire_u64(wire, &record->node_number);
}

void keeper_kind_fields(struct wire *wire, struct keeper_kind *record) {
        wire_string(wire, &record->name);
        wire_record(wire, msg_result, &record->result);
}
