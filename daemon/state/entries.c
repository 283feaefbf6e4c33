/* SPDX-License-Identifier: MIT */

/* The entries' layouts, and writing them from the model. */

#include <string.h>

#include "daemon/state/entries.h"

void saved_name_fields(struct wire *restrict wire, struct saved_name *record) {
        wire_u16(wire, &record->type);
        wire_bool(wire, &record->gone);
        wire_u64(wire, &record->id);
        if (record->type == SAVED_ATTACHMENT || record->type == SAVED_HOLD ||
            record->type == SAVED_OPENING || record->type == SAVED_RECEIPT)
                wire_u64(wire, &record->session);
}

void saved_heap_fields(struct wire *restrict wire, struct saved_heap *record) {
        wire_string(wire, &record->name);
        wire_string(wire, &record->device);
        wire_u32(wire, &record->origin);
        wire_bool(wire, &record->removed);
        wire_u64(wire, &record->settings.flags);
        wire_u64(wire, &record->settings.max_size);
        wire_u64(wire, &record->settings.guard_sample);
        wire_u32(wire, &record->settings.uid);
        wire_u32(wire, &record->settings.gid);
        wire_u32(wire, &record->settings.mode);
}

void saved_session_fields(struct wire *restrict wire, struct saved_session *record) {
        wire_u64(wire, &record->secret);
        wire_u64(wire, &record->n_notices);
        wire_u32(wire, &record->pid);
        wire_u32(wire, &record->uid);
        wire_string(wire, &record->name);
        wire_bool(wire, &record->ended);
        if (wire->writing ? !record->is_child : !wire_has_more(wire))
                return;
        wire_bool(wire, &record->is_child);
        wire_u64(wire, &record->key);
        wire_u64(wire, &record->lock);
        wire_u64(wire, &record->connection);
}

void saved_identity_fields(struct wire *restrict wire, struct saved_identity *record) {
        wire_u32(wire, &record->gid);
        wire_bool(wire, &record->privileged);
}

void saved_version_fields(struct wire *restrict wire, struct saved_version *record) {
        wire_u64(wire, &record->heap);
        wire_u64(wire, &record->number);
        wire_u64(wire, &record->n_entries);
        wire_string(wire, &record->name);
        wire_string(wire, &record->fingerprint);
        wire_u32(wire, &record->uid);
        wire_bool(wire, &record->writable);
        wire_bool(wire, &record->newest);
        if (!wire->writing && !wire_has_more(wire))
                return;
        wire_bool(wire, &record->is_sealing);
        wire_bool(wire, &record->was_published);
        wire_string(wire, &record->follows);
}

static void guard_fields(struct wire *restrict wire, struct guard *guard) {
        wire_u64(wire, &guard->seed);
        wire_u64(wire, &guard->offset);
        wire_u64(wire, &guard->size);
        wire_u64(wire, &guard->guard_size);
        wire_u64(wire, &guard->buffer);
        wire_chars(wire, guard->label, sizeof(guard->label));
        wire_bool(wire, &guard->reported);
        wire_bool(wire, &guard->has_more_writers);
        wire_u32(wire, &guard->n_writers);
        for (size_t i = 0; i < min_u64(guard->n_writers, GUARD_WRITERS_MAX); i++) {
                wire_u32(wire, &guard->writers[i].pid);
                wire_u32(wire, &guard->writers[i].uid);
                wire_chars(wire, guard->writers[i].name, sizeof(guard->writers[i].name));
        }
}

void saved_segment_fields(struct wire *restrict wire, struct saved_segment *record) {
        wire_u64(wire, &record->heap);
        wire_u64(wire, &record->size);
        wire_u64(wire, &record->alignment);
        wire_u64(wire, &record->flags);
        wire_u32(wire, &record->uid);
        wire_bool(wire, &record->retired);
        if (record->flags & PROTO_GUARD)
                wire_record(wire, guard, &record->guard);
        wire_bool(wire, &record->has_fabric_handle);
        if (record->has_fabric_handle)
                hal_handle_fields(wire, &record->fabric_handle);
}

void saved_buffer_fields(struct wire *restrict wire, struct saved_buffer *record) {
        wire_u64(wire, &record->segment);
        wire_u64(wire, &record->offset);
        wire_u64(wire, &record->size);
        wire_u32(wire, &record->allocator_pid);
        wire_string(wire, &record->label);
}

void saved_run_fields(struct wire *restrict wire, struct saved_run *record) {
        wire_u64(wire, &record->segment);
        wire_u64(wire, &record->session);
        wire_u32(wire, &record->allocator_pid);
        wire_string(wire, &record->label);
}

void saved_run_item_fields(struct wire *restrict wire, struct saved_run_item *record) {
        wire_varint(wire, &record->step);
        wire_varint(wire, &record->offset);
        wire_varint(wire, &record->size);
}

void saved_hold_fields(struct wire *restrict wire, struct saved_hold *record) {
        wire_u32(wire, &record->n_read_only);
        wire_u32(wire, &record->n_writable);
}

void saved_token_fields(struct wire *restrict wire, struct saved_token *record) {
        wire_raw(wire, record->secret, sizeof(record->secret));
        wire_u64(wire, &record->buffer);
        wire_u64(wire, &record->expiry);
        wire_u32(wire, &record->uid);
        wire_u32(wire, &record->flags);
        wire_bool(wire, &record->spent);
}

void saved_receipt_fields(struct wire *restrict wire, struct saved_receipt *record) {
        wire_u64(wire, &record->sequence);
        wire_u64(wire, &record->granted);
        wire_u64(wire, &record->value);
        wire_bool(wire, &record->cancelled);
        wire_record(wire, msg_reference, &record->opened);
}

void receipt_item_fields(struct wire *restrict wire, struct receipt_item *record) {
        wire_u64(wire, &record->buffer);
        wire_u64(wire, &record->token);
        wire_bool(wire, &record->writable);
}

static struct place write_heap(struct wire *wire, const struct heap *heap, bool gone) {
        wire_put(wire, saved_name, SAVED_HEAP, gone, .id = heap->node.key);
        if (!gone)
                wire_put(wire, saved_heap, .name = heap->name, .device = heap->device->name,
                         .origin = heap->origin, .removed = heap->removed,
                         .settings = heap->settings);
        return (struct place){ STAGE_HEAPS, heap->node.key };
}

static void write_identity(struct wire *wire, const struct identity *identity) {
        wire_put(wire, saved_identity, identity->gid, identity->privileged);
        for (size_t i = 0; i < identity->n_groups; i++)
                wire_u32(wire, &identity->groups[i]);
}

static struct place write_session(struct wire *wire, const struct session *session, bool gone) {
        wire_put(wire, saved_name, SAVED_SESSION, gone, .id = session->node.key);
        if (!gone)
                wire_put(wire, saved_session, .secret = session->secret,
                         .n_notices = session->n_notices, .pid = session->identity.pid,
                         .uid = session->identity.uid, .name = session->name,
                         .ended = session->ended, .is_child = session->is_child,
                         .key = session->child.node.key, .lock = session->child.lock,
                         .connection = session->child.connection);
        if (!gone && session->identity.n_groups <= SAVED_GROUPS_MAX)
                write_identity(wire, &session->identity);
        return (struct place){ STAGE_SESSIONS, session->node.key };
}

static struct place write_progress(struct wire *wire, const struct session *session) {
        wire_put(wire, saved_name, SAVED_PROGRESS, .id = session->node.key);
        wire_put(wire, msg_number, session->n_notices);
        return (struct place){ STAGE_SESSIONS, session->node.key };
}

static struct place write_version(struct wire *wire, const struct version *version, bool gone) {
        wire_put(wire, saved_name, SAVED_VERSION, gone, .id = version->node.key);
        if (!gone)
                wire_put(wire, saved_version, .heap = version->set->heap->node.key,
                         .number = version->number, .n_entries = version->n_entries,
                         .name = version->set->name, .fingerprint = version->fingerprint,
                         .uid = (uint32_t)version->user->node.key, .writable = version->writable,
                         .newest = version == version->set->newest,
                         .is_sealing = version->is_sealing, .was_published = version->follows,
                         .follows = version->follows);
        return (struct place){ STAGE_VERSIONS, version->node.key };
}

static struct place write_opening(struct wire *wire, const struct opening *opening, bool gone) {
        wire_put(wire, saved_name, SAVED_OPENING, gone, opening->node.key,
                 opening->session->node.key);
        if (!gone)
                wire_put(wire, saved_hold, opening->n_references[false],
                         opening->n_references[true]);
        return (struct place){ STAGE_VERSIONS, opening->node.key };
}

static struct place write_member(struct wire *wire, const struct member *member, bool gone) {
        wire_put(wire, saved_name, SAVED_MEMBER, gone, .id = member->node.key);
        if (!gone)
                wire_put(wire, msg_number, member->version->node.key);
        return (struct place){ STAGE_BUFFERS, member->node.key };
}

static struct place write_segment(struct wire *wire, const struct segment *segment, bool gone) {
        struct saved_segment record = { .heap = segment->heap->node.key,
                                        .size = segment->size,
                                        .alignment = segment->alignment,
                                        .flags = segment->flags,
                                        .uid = (uint32_t)segment->user->node.key,
                                        .retired = segment->span.retired,
                                        .has_fabric_handle = segment->fabric_handle != NULL };

        if (segment->guard)
                record.guard = *segment->guard;
        if (segment->fabric_handle)
                record.fabric_handle = *segment->fabric_handle;
        wire_put(wire, saved_name, SAVED_SEGMENT, gone, .id = segment->node.key);
        if (!gone)
                wire_record(wire, saved_segment, &record);
        return (struct place){ STAGE_SEGMENTS, segment->node.key };
}

static struct place write_attachment(struct wire *wire, const struct attachment *attachment,
                                     bool gone) {
        wire_put(wire, saved_name, SAVED_ATTACHMENT, gone, attachment->node.key,
                 attachment->session->node.key);
        if (!gone)
                wire_put(wire, msg_number, attachment->n_grants);
        return (struct place){ STAGE_SEGMENTS, attachment->node.key };
}

static struct place write_buffer(struct wire *wire, const struct buffer *buffer, bool gone) {
        wire_put(wire, saved_name, SAVED_BUFFER, gone, .id = buffer->node.key);
        if (!gone)
                wire_put(wire, saved_buffer, .segment = buffer->segment->node.key,
                         .offset = buffer_offset(buffer), .size = buffer->size,
                         .allocator_pid = buffer->allocator_pid, .label = buffer->label);
        return (struct place){ STAGE_BUFFERS, buffer->node.key };
}

/* All of it lies on one side of a compaction's cursor, since new ids are above all others. */
static struct place write_run(struct wire *wire, const struct run *run) {
        const struct buffer *first = run->buffers[0];
        uint64_t id = first->node.key;

        wire_put(wire, saved_name, SAVED_RUN, .id = id);
        wire_put(wire, saved_run, .segment = first->segment->node.key,
                 .session = first->first_hold.session->node.key,
                 .allocator_pid = first->allocator_pid, .label = first->label);
        for (size_t i = 0; i < run->n; i++) {
                const struct buffer *buffer = run->buffers[i];

                saved_run_item_fields(wire, &(struct saved_run_item){ buffer->node.key - id,
                                                                      buffer_offset(buffer),
                                                                      buffer->size });
                id = buffer->node.key;
        }
        return (struct place){ STAGE_BUFFERS, first->node.key };
}

static struct place write_hold(struct wire *wire, const struct hold *hold, bool gone) {
        wire_put(wire, saved_name, SAVED_HOLD, gone, hold->node.key, hold->session->node.key);
        if (!gone)
                wire_put(wire, saved_hold, hold->n_references[false], hold->n_references[true]);
        return (struct place){ STAGE_BUFFERS, hold->node.key };
}

static struct place write_token(struct wire *wire, const struct token *token, bool gone) {
        struct saved_token record = { .buffer = token->buffer->node.key,
                                      .expiry = token->expiry,
                                      .uid = (uint32_t)token->user->node.key,
                                      .flags = token->flags,
                                      .spent = token->spent };

        memcpy(record.secret, token->secret, sizeof(record.secret));
        wire_put(wire, saved_name, SAVED_TOKEN, gone, .id = token->node.key);
        if (!gone)
                wire_record(wire, saved_token, &record);
        return (struct place){ STAGE_TOKENS, token->node.key };
}

static struct place write_receipt(struct wire *wire, const struct receipt *receipt, bool gone) {
        wire_put(wire, saved_name, SAVED_RECEIPT, gone, receipt_tag(receipt),
                 receipt->session->node.key);
        if (!gone) {
                wire_put(wire, saved_receipt, .sequence = receipt->sequence,
                         .granted = receipt->granted, .value = receipt->value,
                         .cancelled = receipt->cancelled, .opened = receipt->opened);
                for (size_t i = 0; i < receipt->n_items; i++) {
                        struct receipt_item item = receipt->items[i];

                        wire_record(wire, receipt_item, &item);
                }
        }
        return (struct place){ STAGE_RECEIPTS, receipt->node.key };
}

/* Flattened, since every request comes here several times. */
__attribute__((flatten)) struct place entry_write(struct wire *restrict wire, enum thing thing,
                                                  const void *object, bool gone) {
        switch (thing) {
        case THING_HEAP:
                return write_heap(wire, object, gone);
        case THING_SESSION:
                return write_session(wire, object, gone);
        case THING_PROGRESS:
                return write_progress(wire, object);
        case THING_VERSION:
                return write_version(wire, object, gone);
        case THING_OPENING:
                return write_opening(wire, object, gone);
        case THING_MEMBER:
                return write_member(wire, object, gone);
        case THING_SEGMENT:
                return write_segment(wire, object, gone);
        case THING_ATTACHMENT:
                return write_attachment(wire, object, gone);
        case THING_RUN:
                return write_run(wire, object);
        case THING_BUFFER:
                return write_buffer(wire, object, gone);
        case THING_HOLD:
                return write_hold(wire, object, gone);
        case THING_TOKEN:
                return write_token(wire, object, gone);
        default:
                return write_receipt(wire, object, gone);
        }
}
