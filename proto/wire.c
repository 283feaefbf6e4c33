/* SPDX-License-Identifier: MIT */
#include <endian.h>
#include <string.h>

#include "proto/wire.h"

#define FIRST_CAPACITY 256

void wire_deinit(struct wire *wire) {
        if (wire->writing)
                free(wire->data);
        *wire = (struct wire){ .writing = wire->writing };
}

static void wire_fail(struct wire *wire, int error) {
        if (!wire->error)
                wire->error = error;
}

bool wire_reserve(struct wire *wire, size_t size) {
        size_t capacity = max_u64(FIRST_CAPACITY, 2 * (wire->position + size));
        uint8_t *data;

        if (size <= wire->size - wire->position)
                return true;
        data = wire->writing ? realloc(wire->data, capacity) : NULL;
        if (!data)
                return false;
        wire->data = data;
        wire->size = capacity;
        return true;
}

/* Steps over the next @size bytes and returns them, or NULL. */
static inline uint8_t *advance(struct wire *wire, size_t size) {
        if (size > wire->size - wire->position && !wire->error && !wire_reserve(wire, size))
                wire_fail(wire, wire->writing ? -ENOMEM : -EBADMSG);
        if (wire->error)
                return NULL;
        wire->position += size;
        return wire->data + wire->position - size;
}

void wire_raw(struct wire *wire, void *bytes, size_t size) {
        uint8_t *place = size > 0 ? advance(wire, size) : NULL;

        if (wire->writing) {
                if (place)
                        memcpy(place, bytes, size);
        } else if (place) {
                memcpy(bytes, place, size);
        } else {
                memset(bytes, 0, size);
        }
}

/* Writes @value and returns it, or returns what was read. Inlined, so that @size is a constant. */
static inline __attribute__((always_inline)) uint64_t integer(struct wire *wire, uint64_t value,
                                                              size_t size) {
        uint64_t bytes = wire->writing ? htole64(value) : 0;
        uint8_t *place = advance(wire, size);

        if (place && wire->writing)
                memcpy(place, &bytes, size);
        else if (place)
                memcpy(&bytes, place, size);
        return le64toh(bytes);
}

void wire_bool(struct wire *wire, bool *value) {
        *value = integer(wire, wire->writing ? *value : 0, 1) != 0;
}

void wire_u16(struct wire *wire, uint16_t *value) {
        *value = (uint16_t)integer(wire, wire->writing ? *value : 0, sizeof(*value));
}

void wire_u32(struct wire *wire, uint32_t *value) {
        *value = (uint32_t)integer(wire, wire->writing ? *value : 0, sizeof(*value));
}

void wire_i32(struct wire *wire, int32_t *value) {
        wire_u32(wire, (uint32_t *)value);
}

void wire_u64(struct wire *wire, uint64_t *value) {
        *value = integer(wire, wire->writing ? *value : 0, sizeof(*value));
}

void wire_string(struct wire *wire, const char **value) {
        const char *text = wire->writing && *value ? *value : "";
        size_t length = strlen(text);

        if (length > UINT16_MAX)
                wire_fail(wire, -E2BIG);
        length = integer(wire, length, sizeof(uint16_t));
        if (wire->writing) {
                wire_raw(wire, (char *)text, length + 1);
                return;
        }

        text = (const char *)advance(wire, length + 1);
        if (!text || strnlen(text, length + 1) != length) {
                wire_fail(wire, -EBADMSG);
                text = "";
        }
        *value = text;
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

/* The mark is where the fields start for a writer, and the enclosing end for a reader. */
size_t wire_record_open(struct wire *wire) {
        size_t length = integer(wire, 0, sizeof(uint32_t)), end = wire->size;

        if (wire->writing)
                return wire->position;
        if (length > end - wire->position)
                wire_fail(wire, -EBADMSG);
        else
                wire->size = wire->position + length;
        return end;
}

int wire_record_close(struct wire *wire, size_t mark) {
        if (!wire->writing) {
                wire->position = wire->size;
                wire->size = mark;
        } else if (!wire->error) {
                uint32_t length = htole32((uint32_t)(wire->position - mark));

                memcpy(wire->data + mark - sizeof(length), &length, sizeof(length));
        }
        return wire->error;
}

int wire_count_records(const struct wire *wire) {
        struct wire rest = *wire;
        int n = 0;

        for (; wire_has_more(&rest); n++)
                wire_record_close(&rest, wire_record_open(&rest));
        return rest.error ?: n;
}
