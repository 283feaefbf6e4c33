/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * Little-endian fields in length-prefixed records.
 *
 * A wire either writes or reads, and the same call does both, so one function per record describes
 * its layout for both sides. The first failure sticks, and later reads give zeroes and empty
 * strings. A reader skips what it does not know at the end of a record, which is how records grow.
 */

#include "base/util.h"

struct wire {
        uint8_t *data;
        size_t position;
        size_t size; /* reading: where the data or the open record ends; writing: the capacity */
        bool writing;
        int error; /* -EBADMSG, -E2BIG or -ENOMEM */
};

/* A writer owns its data. */
#define WIRE_WRITER ((struct wire){ .writing = true })
void wire_deinit(struct wire *wire);

/* Strings that are read point into @data. */
static inline struct wire wire_reader(const void *data, size_t size) {
        return (struct wire){ .data = (uint8_t *)data, .size = size };
}

/* Whether there is more to read. */
static inline bool wire_has_more(const struct wire *wire) {
        return !wire->error && wire->position < wire->size;
}

/* Makes room for @size more bytes. Unlike the rest, this may be tried again. */
bool wire_reserve(struct wire *wire, size_t size);

void wire_raw(struct wire *wire, void *bytes, size_t size);
void wire_bool(struct wire *wire, bool *value);
void wire_u16(struct wire *wire, uint16_t *value);
void wire_u32(struct wire *wire, uint32_t *value);
void wire_i32(struct wire *wire, int32_t *value);
void wire_u64(struct wire *wire, uint64_t *value);
/* A 16-bit length, that many bytes and a NUL. NULL is written as the empty string. */
void wire_string(struct wire *wire, const char **value);
/* The same on the wire, but read into an array. */
void wire_chars(struct wire *wire, char *value, size_t capacity);
/* A 32-bit length and that many bytes. */
void wire_bytes(struct wire *wire, uint8_t *bytes, uint32_t *size, size_t capacity);

size_t wire_record_open(struct wire *wire);
int wire_record_close(struct wire *wire, size_t mark);

/* Reads or writes a struct NAME as one record, through NAME_fields(). Returns wire->error. */
#define wire_record(wire, name, record)                \
        ({                                             \
                size_t mark_ = wire_record_open(wire); \
                name##_fields(wire, record);           \
                wire_record_close(wire, mark_);        \
        })

/* Writes one record, given as designated initializers. */
#define wire_put(wire, name, ...) wire_record(wire, name, (&(struct name){ __VA_ARGS__ }))

/* How many records are left to read, or -EBADMSG. */
int wire_count_records(const struct wire *wire);
