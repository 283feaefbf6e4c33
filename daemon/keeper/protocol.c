/* SPDX-License-Identifier: MIT */

/* The layouts of the keeper's records. A field is only ever added at the end. */

#include "daemon/keeper/protocol.h"

void keeper_request_fields(struct wire *wire, struct keeper_request *record) {
        wire_u64(wire, &record->serial);
        if (wire->writing || wire_has_more(wire))
                wire_u32(wire, &record->uid);
}

void keeper_canary_fields(struct wire *wire, struct keeper_canary *record) {
        wire_u64(wire, &record->seed);
        wire_u64(wire, &record->offset);
        wire_u64(wire, &record->size);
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

void keeper_handle_fields(struct wire *wire, struct keeper_handle *record) {
        wire_bool(wire, &record->present);
        wire_bool(wire, &record->has_fd);
        hal_handle_fields(wire, &record->handle);
}

void keeper_share_fields(struct wire *wire, struct keeper_share *record) {
        wire_u64(wire, &record->segment);
        wire_u64(wire, &record->client);
        wire_bool(wire, &record->writable);
}

void keeper_range_fields(struct wire *wire, struct keeper_range *record) {
        wire_u64(wire, &record->segment);
        wire_u64(wire, &record->offset);
        wire_u64(wire, &record->size);
}

void keeper_damage_fields(struct wire *wire, struct keeper_damage *record) {
        wire_u64(wire, &record->n_bytes);
        wire_u64(wire, &record->first);
        wire_u64(wire, &record->last);
}

void keeper_node_fields(struct wire *wire, struct keeper_node *record) {
        wire_bool(wire, &record->exists);
        wire_u32(wire, &record->uid);
        wire_u32(wire, &record->gid);
        wire_u32(wire, &record->mode);
        wire_string(wire, &record->path);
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
}

void keeper_kind_fields(struct wire *wire, struct keeper_kind *record) {
        wire_string(wire, &record->name);
        wire_record(wire, msg_result, &record->result);
}

void keeper_segment_fields(struct wire *wire, struct keeper_segment *record) {
        wire_u64(wire, &record->segment);
        wire_bool(wire, &record->busy);
}
