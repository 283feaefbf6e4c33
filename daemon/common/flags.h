/* SPDX-License-Identifier: MIT */

/*
 * The flags of each kind of object. The protocol and the saved state number them all in one word;
 * inside the daemon each kind has a struct of its own, with a bool for each.
 */

#pragma once

#include "proto/messages.h"

#define FLAG_FIELD(field, bit) bool field;
#define FLAG_DECODE(field, bit) .field = word & (bit),
#define FLAG_ENCODE(field, bit) word |= flags.field ? (bit) : 0;

/* Defines struct NAME, NAME_decode(), which ignores other bits, and NAME_encode(). */
#define DEFINE_FLAGS(name, LIST)                                  \
        struct name {                                             \
                LIST(FLAG_FIELD)                                  \
        };                                                        \
        static inline struct name name##_decode(uint64_t word) {  \
                return (struct name){ LIST(FLAG_DECODE) };        \
        }                                                         \
        static inline uint64_t name##_encode(struct name flags) { \
                uint64_t word = 0;                                \
                LIST(FLAG_ENCODE)                                 \
                return word;                                      \
        }

#define HEAP_FLAGS(X)                         \
        X(guard, PROTO_GUARD)                 \
        X(fabric, PROTO_FABRIC)               \
        X(trust_readers, PROTO_TRUST_READERS) \
        X(park, PROTO_PARK)
DEFINE_FLAGS(heap_flags, HEAP_FLAGS)

#define ALLOCATION_FLAGS(X)               \
        X(zero, PROTO_ZERO)               \
        X(dedicated, PROTO_DEDICATED)     \
        X(guard, PROTO_GUARD)             \
        X(guard_front, PROTO_GUARD_FRONT) \
        X(no_map, PROTO_NO_MAP)           \
        X(no_sample, PROTO_NO_SAMPLE)     \
        X(draft, PROTO_DRAFT)             \
        X(table, PROTO_TABLE)             \
        X(sealable, PROTO_SEALABLE)
DEFINE_FLAGS(allocation_flags, ALLOCATION_FLAGS)

/* What is the same for every reference to its buffers. */
#define SEGMENT_FLAGS(X)                  \
        X(packed, PROTO_PACKED)           \
        X(dedicated, PROTO_DEDICATED)     \
        X(guard, PROTO_GUARD)             \
        X(guard_front, PROTO_GUARD_FRONT) \
        X(sampled, PROTO_SAMPLED)         \
        X(draft, PROTO_DRAFT)             \
        X(table, PROTO_TABLE)             \
        X(sealable, PROTO_SEALABLE)
DEFINE_FLAGS(segment_flags, SEGMENT_FLAGS)

#define TOKEN_FLAGS(X)                \
        X(read_only, PROTO_READ_ONLY) \
        X(hold, PROTO_HOLD)           \
        X(once, PROTO_ONCE)           \
        X(any_user, PROTO_ANY_USER)   \
        X(fabric, PROTO_FABRIC)
DEFINE_FLAGS(token_flags, TOKEN_FLAGS)

/* Of a request to open one. */
#define SET_FLAGS(X)              \
        X(build, PROTO_BUILD)     \
        X(replace, PROTO_REPLACE) \
        X(no_map, PROTO_NO_MAP)   \
        X(writable, PROTO_WRITABLE)
DEFINE_FLAGS(set_flags, SET_FLAGS)

/* Of a channel's end. */
#define END_FLAGS(X)            \
        X(send, PROTO_SEND)     \
        X(latest, PROTO_LATEST) \
        X(shared, PROTO_SHARED)
DEFINE_FLAGS(end_flags, END_FLAGS)
