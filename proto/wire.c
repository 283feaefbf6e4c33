/* SPDX-License-Identifier: MIT */

/* The parts of reading and writing fields that are not inlined: growing, varints and text. */

#include "proto/wire.h"

#define FIRST_CAPACITY 256

void wire_deinit(struct wire *wire) {
        if (wire->owns_data)
                free(wire->data);
        *wire = (struct wire){ .writing = wire->writing };
}

void wire_fail(struct wire *wire, int error) {
        if (!wire->error)
                wire->error = error;
        wire->size = wire->position;
}

bool wire_reserve(struct wire *wire, size_t size) {
        size_t capacity = max_u64(FIRST_CAPACITY, 2 * (wire->position + size));
        uint8_t *data;

        if (size <= wire->size - wire->position)
                return true;
        data = wire->writing && !wire->error
                       ? realloc(wire->owns_data ? wire->data : NULL, capacity)
                       : NULL;
        if (!data)
                return false;
        if (!wire->owns_data && wire->position > 0)
                memcpy(data, wire->data, wire->position);
        wire->data = data;
        wire->size = capacity;
        wire->owns_data = true;
        return true;
}

bool wire_overflow(struct wire *wire, size_t size) {
        if (!wire_reserve(wire, size))
                wire_fail(wire, wire->writing ? -ENOMEM : -EBADMSG);
        return !wire->error;
}

static uint64_t read_varint(struct wire *wire) {
        uint64_t value = 0;

        for (unsigned shift = 0; shift < 64; shift += 7) {
                uint64_t byte = wire_read_integer(wire, 1);

                value |= (byte & 0x7f) << shift;
                if (byte < 0x80)
                        return value;
        }
        wire_fail(wire, -EBADMSG);
        return 0;
}

void wire_varint(struct wire *restrict wire, uint64_t *value) {
        uint64_t rest;

        if (!wire->writing) {
                *value = read_varint(wire);
                return;
        }
        for (rest = *value; rest >= 0x80; rest >>= 7)
                wire_write_integer(wire, rest | 0x80, 1);
        wire_write_integer(wire, rest, 1);
}

void wire_write_text(struct wire *restrict wire, const char *text) {
        size_t length = strlen(text);

        if (length > UINT16_MAX)
                wire_fail(wire, -E2BIG);
        wire_write_integer(wire, length, sizeof(uint16_t));
        wire_raw(wire, (char *)text, length + 1);
}

void wire_chars(struct wire *wire, char *value, size_t capacity) {
        const char *text = value;

        wire_string(wire, &text);
        if (wire->writing)
                return;
        if (strlen(text) >= capacity) {
                wire_fail(wire, -EBADMSG);
                text = "";
        }
        memcpy(value, text, strlen(text) + 1);
}

void wire_bytes(struct wire *wire, uint8_t *bytes, uint32_t *size, size_t capacity) {
        wire_u32(wire, size);
        if (*size > capacity) {
                wire_fail(wire, -EBADMSG);
                *size = 0;
        }
        wire_raw(wire, bytes, *size);
}

int wire_count_records(const struct wire *wire) {
        struct wire rest = *wire;
        int n = 0;

        for (; wire_has_more(&rest); n++)
                wire_record_close(&rest, wire_record_open(&rest));
        return rest.error ?: n;
}
