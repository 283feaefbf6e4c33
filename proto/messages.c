/* SPDX-License-Identifier: MIT */

/* The layouts. A field is only ever added at the end, and read only if wire_has_more(). */

#include "proto/messages.h"

void hal_handle_fields(struct wire *restrict wire, struct hal_handle *handle) {
        wire_bytes(wire, handle->bytes, &handle->size, sizeof(handle->bytes));
        if (!wire->writing)
                handle->fd = -1;
}

void msg_versions_fields(struct wire *restrict wire, struct msg_versions *record) {
        wire_u32(wire, &record->magic);
        wire_u32(wire, &record->oldest);
        wire_u32(wire, &record->newest);
}

void msg_hello_fields(struct wire *restrict wire, struct msg_hello *record) {
        wire_u64(wire, &record->session);
        wire_u64(wire, &record->secret);
        wire_string(wire, &record->name);
}

void msg_welcome_fields(struct wire *restrict wire, struct msg_welcome *record) {
        wire_u64(wire, &record->session);
        wire_u64(wire, &record->secret);
}

void msg_request_fields(struct wire *restrict wire, struct msg_request *record) {
        wire_u64(wire, &record->sequence);
        wire_u64(wire, &record->n_notices);
        wire_u64(wire, &record->wait_usec);
}

void msg_result_fields(struct wire *restrict wire, struct msg_result *record) {
        wire_i32(wire, &record->code);
        wire_string(wire, &record->text);
}

void msg_number_fields(struct wire *restrict wire, struct msg_number *record) {
        wire_u64(wire, &record->value);
}

void msg_text_fields(struct wire *restrict wire, struct msg_text *record) {
        wire_string(wire, &record->value);
}

void msg_heap_create_fields(struct wire *restrict wire, struct msg_heap_create *record) {
        wire_string(wire, &record->name);
        wire_string(wire, &record->device);
        wire_u64(wire, &record->flags);
        wire_u64(wire, &record->max_size);
        wire_u64(wire, &record->mode);
        wire_u32(wire, &record->uid);
        wire_u32(wire, &record->gid);
}

void msg_heap_fields(struct wire *restrict wire, struct msg_heap *record) {
        wire_string(wire, &record->name);
        wire_string(wire, &record->device);
        wire_u64(wire, &record->flags);
        wire_u64(wire, &record->max_size);
        wire_u64(wire, &record->reserved);
        wire_u64(wire, &record->used);
        wire_u64(wire, &record->n_buffers);
        wire_u64(wire, &record->n_segments);
        wire_u32(wire, &record->uid);
        wire_u32(wire, &record->gid);
        wire_u32(wire, &record->mode);
        wire_u64(wire, &record->counters.n_allocations);
        wire_u64(wire, &record->counters.n_allocated_bytes);
        wire_u64(wire, &record->counters.n_damaged);
        for (size_t i = 0; i < PROTO_N_REFUSALS; i++)
                wire_u64(wire, &record->counters.n_refusals[i]);
}

void msg_alloc_fields(struct wire *restrict wire, struct msg_alloc *record) {
        wire_string(wire, &record->heap);
        wire_string(wire, &record->label);
        wire_u64(wire, &record->flags);
        wire_u64(wire, &record->alignment);
        wire_u64(wire, &record->guard_size);
}

void msg_grant_fields(struct wire *restrict wire, struct msg_grant *record) {
        wire_u64(wire, &record->segment);
        wire_u64(wire, &record->heap);
        wire_u64(wire, &record->size);
        wire_u64(wire, &record->alignment);
        wire_u64(wire, &record->guard_size);
        wire_u32(wire, &record->home);
        wire_bool(wire, &record->writable);
        wire_bool(wire, &record->has_fd);
        hal_handle_fields(wire, &record->handle);
}

void msg_buffer_head_fields(struct wire *restrict wire, struct msg_buffer *record) {
        wire_u64(wire, &record->id);
        wire_u64(wire, &record->segment);
        wire_u64(wire, &record->offset);
        wire_u64(wire, &record->size);
}

void msg_buffer_tail_fields(struct wire *restrict wire, struct msg_buffer *record) {
        wire_u64(wire, &record->flags);
        wire_u64(wire, &record->features);
        wire_u32(wire, &record->allocator_pid);
        wire_string(wire, &record->device);
        wire_string(wire, &record->heap);
        wire_string(wire, &record->label);
        wire_string(wire, &record->identity);
}

void msg_buffer_fields(struct wire *wire, struct msg_buffer *record) {
        msg_buffer_head_fields(wire, record);
        msg_buffer_tail_fields(wire, record);
}

void msg_reference_fields(struct wire *restrict wire, struct msg_reference *record) {
        wire_u64(wire, &record->buffer);
        wire_bool(wire, &record->writable);
}

void msg_damage_fields(struct wire *restrict wire, struct msg_damage *record) {
        wire_u64(wire, &record->n_bytes);
        wire_u64(wire, (uint64_t *)&record->first);
        wire_u64(wire, (uint64_t *)&record->last);
        wire_string(wire, &record->sentence);
}

void msg_export_fields(struct wire *restrict wire, struct msg_export *record) {
        wire_u64(wire, &record->flags);
        wire_u64(wire, &record->ttl_usec);
}

void msg_import_fields(struct wire *restrict wire, struct msg_import *record) {
        wire_u64(wire, &record->flags);
        wire_string(wire, &record->device);
}

void msg_release_fields(struct wire *restrict wire, struct msg_release *record) {
        wire_u64(wire, &record->buffer);
        wire_bool(wire, &record->writable);
        wire_u64(wire, &record->segment);
        wire_u32(wire, &record->n_grants);
}

void msg_cancel_fields(struct wire *restrict wire, struct msg_cancel *record) {
        wire_u16(wire, &record->tag);
        wire_u64(wire, &record->sequence);
        wire_bool(wire, &record->keep_grant);
}

void msg_dropped_fields(struct wire *restrict wire, struct msg_dropped *record) {
        wire_u64(wire, &record->cursor);
        wire_u64(wire, &record->n_revoked);
        wire_u64(wire, &record->n_left);
}

void msg_set_open_fields(struct wire *restrict wire, struct msg_set_open *record) {
        wire_string(wire, &record->heap);
        wire_string(wire, &record->name);
        wire_string(wire, &record->fingerprint);
        wire_u64(wire, &record->flags);
        wire_u64(wire, &record->newer_than);
        wire_u64(wire, &record->writer_of);
}

void msg_resume_fields(struct wire *restrict wire, struct msg_resume *record) {
        wire_string(wire, &record->opened_with);
        wire_u64(wire, &record->number);
}

void msg_version_fields(struct wire *restrict wire, struct msg_version *record) {
        wire_u64(wire, &record->id);
        wire_u64(wire, &record->number);
        wire_string(wire, &record->heap);
        wire_string(wire, &record->fingerprint);
        wire_u64(wire, &record->features);
}

void msg_set_alloc_fields(struct wire *restrict wire, struct msg_set_alloc *record) {
        wire_u64(wire, &record->version);
        wire_u64(wire, &record->size);
        wire_u64(wire, &record->flags);
}

void msg_commit_fields(struct wire *restrict wire, struct msg_commit *record) {
        wire_u64(wire, &record->version);
        wire_u64(wire, &record->table);
        wire_u64(wire, &record->n_entries);
}

void msg_set_name_fields(struct wire *restrict wire, struct msg_set_name *record) {
        wire_string(wire, &record->heap);
        wire_string(wire, &record->name);
}

void msg_entry_fields(struct wire *restrict wire, struct msg_entry *record) {
        wire_string(wire, &record->key);
        wire_string(wire, &record->meta);
        wire_u32(wire, &record->buffer);
        wire_u64(wire, &record->offset);
        wire_u64(wire, &record->size);
}

void msg_fork_fields(struct wire *restrict wire, struct msg_fork *record) {
        wire_u64(wire, &record->key);
        wire_u64(wire, &record->lock);
        wire_u64(wire, &record->parent_key);
}

void msg_inherited_fields(struct wire *restrict wire, struct msg_inherited *record) {
        wire_u64(wire, &record->id);
        wire_bool(wire, &record->is_version);
        wire_bool(wire, &record->writable);
}

void msg_child_fields(struct wire *restrict wire, struct msg_child *record) {
        wire_u64(wire, &record->key);
        wire_u64(wire, &record->session);
        wire_u64(wire, &record->n_notices);
}
