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
