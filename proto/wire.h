/* SPDX-License-Identifier: MIT */

/*
 * Little-endian fields in length-prefixed records.
 *
 * A wire either writes or reads, and the same call does both, so one function per record describes
 * its layout for both sides. The first failure sticks, and later reads give zeroes and empty
 * strings. A reader skips what it does not know at the end of a record, which is how records grow.
 */

#pragma once

#include <endian.h>
#include <string.h>

#include "base/util.h"

struct wire {
        uint8_t *data;
        size_t position;
        size_t size; /* reading: where the data or the open record ends; writing: the capacity */
        bool writing;
        bool owns_data;
        int error; /* -EBADMSG, -E2BIG or -ENOMEM; then no room is left either */
};

#define WIRE_WRITER ((struct wire){ .writing = true })
/* A writer that allocates only if it outgrows @storage. */
static inline struct wire wire_writer(void *storage, size_t size) {
        return (struct wire){ .data = storage, .size = size, .writing = true };
}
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

void wire_fail(struct wire *wire, int error);
/* For wire_advance(): makes room or fails the wire. */
bool wire_overflow(struct wire *wire, size_t size);

/* Every call is mostly fields, so these are inlined, where their sizes are constants. */
#define WIRE_INLINE static inline __attribute__((always_inline))

/* Steps over the next @size bytes and returns them, or NULL. */
WIRE_INLINE uint8_t *wire_advance(struct wire *wire, size_t size) {
        if (__builtin_expect(size > wire->size - wire->position, false) &&
            !wire_overflow(wire, size))
                return NULL;
        wire->position += size;
        return wire->data + wire->position - size;
}

/* The same for a reader, which never makes room. */
WIRE_INLINE const uint8_t *wire_consume(struct wire *wire, size_t size) {
        if (__builtin_expect(size > wire->size - wire->position, false)) {
                wire_fail(wire, -EBADMSG);
                return NULL;
        }
        wire->position += size;
        return wire->data + wire->position - size;
}

WIRE_INLINE void wire_raw(struct wire *wire, void *bytes, size_t size) {
        uint8_t *place = size > 0 ? wire_advance(wire, size) : NULL;

        if (wire->writing) {
                if (place)
                        memcpy(place, bytes, size);
        } else if (place) {
                memcpy(bytes, place, size);
        } else if (size > 0) {
                memset(bytes, 0, size);
        }
}

WIRE_INLINE void wire_write_integer(struct wire *wire, uint64_t value, size_t size) {
        uint8_t *place = wire_advance(wire, size);

        value = htole64(value);
        if (place)
                memcpy(place, &value, size);
}

WIRE_INLINE uint64_t wire_read_integer(struct wire *wire, size_t size) {
        const uint8_t *place = wire_consume(wire, size);
        uint64_t value = 0;

        if (place)
                memcpy(&value, place, size);
        return le64toh(value);
}

#define WIRE_DEFINE_INTEGER(name, type, size)                                      \
        WIRE_INLINE void wire_##name(struct wire *wire, __typeof__(type) *value) { \
                if (wire->writing)                                                 \
                        wire_write_integer(wire, (uint64_t)*value, size);          \
                else                                                               \
                        *value = (type)wire_read_integer(wire, size);              \
        }
WIRE_DEFINE_INTEGER(bool, bool, 1)
WIRE_DEFINE_INTEGER(u16, uint16_t, 2)
WIRE_DEFINE_INTEGER(u32, uint32_t, 4)
WIRE_DEFINE_INTEGER(i32, int32_t, 4)
WIRE_DEFINE_INTEGER(u64, uint64_t, 8)
WIRE_DEFINE_INTEGER(i64, int64_t, 8)

/* Seven bits to a byte, the lowest first; the top bit says that more follow. */
void wire_varint(struct wire *wire, uint64_t *value);

/* For wire_string(). */
void wire_write_text(struct wire *wire, const char *text);

/* A 16-bit length, that many bytes and a NUL. NULL is written as the empty string. */
WIRE_INLINE void wire_string(struct wire *wire, const char **value) {
        size_t length;

        if (wire->writing) {
                if (*value && **value)
                        wire_write_text(wire, *value);
                else
                        wire_write_integer(wire, 0, sizeof(uint16_t) + 1);
                return;
        }

        length = wire_read_integer(wire, sizeof(uint16_t));
        *value = (const char *)wire_consume(wire, length + 1);
        if (!*value || (*value)[length] || (length > 0 && strlen(*value) != length)) {
                wire_fail(wire, -EBADMSG);
                *value = "";
        }
}

/* The same on the wire, but read into an array. */
void wire_chars(struct wire *wire, char *value, size_t capacity);
/* A 32-bit length and that many bytes. */
void wire_bytes(struct wire *wire, uint8_t *bytes, uint32_t *size, size_t capacity);

/* The mark is where the fields start for a writer, and the enclosing end for a reader. */
WIRE_INLINE size_t wire_record_open(struct wire *wire) {
        size_t length, end;

        if (wire->writing) {
                wire_advance(wire, sizeof(uint32_t));
                return wire->position;
        }
        length = wire_read_integer(wire, sizeof(uint32_t));
        end = wire->size;
        if (length > end - wire->position)
                wire_fail(wire, -EBADMSG);
        else
                wire->size = wire->position + length;
        return end;
}

WIRE_INLINE int wire_record_close(struct wire *wire, size_t mark) {
        if (wire->error)
                return wire->error;
        if (wire->writing) {
                uint32_t length = htole32((uint32_t)(wire->position - mark));

                memcpy(wire->data + mark - sizeof(length), &length, sizeof(length));
        } else {
                wire->position = wire->size;
                wire->size = mark;
        }
        return 0;
}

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
