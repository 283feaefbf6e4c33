/* SPDX-License-Identifier: MIT */

/* Reads and writes the members of records that are more than a number or a string. */

#include "proto/messages.h"

void hal_handle_fields(struct wire *restrict wire, struct hal_handle *handle) {
        wire_bytes(wire, handle->bytes, &handle->size, sizeof(handle->bytes));
        if (!wire->writing)
                handle->fd = -1;
}

void heap_counters_fields(struct wire *wire, struct heap_counters *record) {
        wire_u64(wire, &record->n_allocations);
        wire_u64(wire, &record->n_allocated_bytes);
        wire_u64(wire, &record->n_damaged);
        refusals_fields(wire, &record->n_refusals);
}

void refusals_fields(struct wire *wire, uint64_t (*counts)[PROTO_N_REFUSALS]) {
        for (size_t i = 0; i < PROTO_N_REFUSALS; i++)
                wire_u64(wire, &(*counts)[i]);
}
