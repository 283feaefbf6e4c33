/* SPDX-License-Identifier: MIT */

/*
 * One description of a record gives its struct and the function that reads and writes it.
 *
 *     RECORD(msg_example,
 *            (uint64_t, id, size)
 *            (const char *, name));
 *
 * defines struct msg_example and declares msg_example_fields(), for wire_record(). Each row is a
 * type and up to six members, in their order on the wire. records.c has the functions' bodies.
 */

#pragma once

#include "proto/wire.h"

#define RECORD(name, rows)                        \
        struct name {                             \
                RECORD_END(RECORD_MEMBERS_A rows) \
        };                                        \
        DECLARE_RECORD(name);                     \
        RECORD_FUNCTION(name, rows)

/* For one that has gained the rows @added since the release. An older peer's lacks them, and then
 * they read as zero or NULL. */
#define GROWN_RECORD(name, rows, added)            \
        struct name {                              \
                RECORD_END(RECORD_MEMBERS_A rows)  \
                RECORD_END(RECORD_MEMBERS_A added) \
        };                                         \
        DECLARE_RECORD(name);                      \
        GROWN_RECORD_FUNCTION(name, rows, added)

/* For one that only its own module reads and writes. It has its function inline. */
#define LOCAL_RECORD(name, rows)                                                          \
        struct name {                                                                     \
                RECORD_END(RECORD_MEMBERS_A rows)                                         \
        };                                                                                \
        WIRE_INLINE void name##_fields(struct wire *restrict wire, struct name *record) { \
                RECORD_END(ROW_A rows)                                                    \
        }

/* For a record whose function is written by hand. A field is only ever added at the end, and read
 * only if wire_has_more(). */
#define DECLARE_RECORD(name) void name##_fields(struct wire *wire, struct name *record)

#ifndef RECORD_FUNCTION
#define RECORD_FUNCTION(name, rows)
#define GROWN_RECORD_FUNCTION(name, rows, added)
#endif

/* A macro cannot call itself, so two take the rows in turn. RECORD_END() removes the name that is
 * left over after the last row. */
/* clang-format off */
#define RECORD_MEMBERS_A(type, ...) __typeof__(type) __VA_ARGS__; RECORD_MEMBERS_B
#define RECORD_MEMBERS_B(type, ...) __typeof__(type) __VA_ARGS__; RECORD_MEMBERS_A
/* clang-format on */
#define RECORD_MEMBERS_A_END
#define RECORD_MEMBERS_B_END
#define RECORD_END(...) RECORD_PASTE_END(__VA_ARGS__)
#define RECORD_PASTE_END(...) __VA_ARGS__##_END

/* clang-format off */
#define ROW_A(type, ...) WIRE_6(__VA_ARGS__) ROW_B
#define ROW_B(type, ...) WIRE_6(__VA_ARGS__) ROW_A
#define ROW_A_END
#define ROW_B_END

#define WIRE_6(member, ...) WIRE_FIELD(member) __VA_OPT__(WIRE_5(__VA_ARGS__))
#define WIRE_5(member, ...) WIRE_FIELD(member) __VA_OPT__(WIRE_4(__VA_ARGS__))
#define WIRE_4(member, ...) WIRE_FIELD(member) __VA_OPT__(WIRE_3(__VA_ARGS__))
#define WIRE_3(member, ...) WIRE_FIELD(member) __VA_OPT__(WIRE_2(__VA_ARGS__))
#define WIRE_2(member, ...) WIRE_FIELD(member) __VA_OPT__(WIRE_FIELD(__VA_ARGS__))

#define WIRE_FIELD(member)                                                      \
        _Generic(&record->member,                                               \
                 bool *: wire_bool,                                             \
                 uint16_t *: wire_u16,                                          \
                 uint32_t *: wire_u32,                                          \
                 uint64_t *: wire_u64,                                          \
                 int32_t *: wire_i32,                                           \
                 int64_t *: wire_i64,                                           \
                 const char **: wire_string,                                    \
                 struct hal_handle *: hal_handle_fields,                        \
                 struct heap_counters *: heap_counters_fields,                  \
                 uint64_t (*)[PROTO_N_REFUSALS]: refusals_fields)(wire, &record->member);
/* clang-format on */
