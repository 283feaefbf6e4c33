/* SPDX-License-Identifier: MIT */

/* Makes each RECORD() that follows also define the function that reads and writes it. */

#pragma once

#undef RECORD_FUNCTION
#define RECORD_FUNCTION(name, rows)                                           \
        void name##_fields(struct wire *restrict wire, struct name *record) { \
                RECORD_END(ROW_A rows)                                        \
        }

#undef GROWN_RECORD_FUNCTION
#define GROWN_RECORD_FUNCTION(name, rows, added)                              \
        void name##_fields(struct wire *restrict wire, struct name *record) { \
                if (!wire->writing)                                           \
                        *record = (struct name){};                            \
                RECORD_END(ROW_A rows)                                        \
                if (!wire->writing && !wire_has_more(wire))                   \
                        return;                                               \
                RECORD_END(ROW_A added)                                       \
        }

/* clang-format off */
#define ROW_A(type, ...) FIELDS_6(__VA_ARGS__) ROW_B
#define ROW_B(type, ...) FIELDS_6(__VA_ARGS__) ROW_A
#define ROW_A_END
#define ROW_B_END

#define FIELDS_6(member, ...) FIELD(member) __VA_OPT__(FIELDS_5(__VA_ARGS__))
#define FIELDS_5(member, ...) FIELD(member) __VA_OPT__(FIELDS_4(__VA_ARGS__))
#define FIELDS_4(member, ...) FIELD(member) __VA_OPT__(FIELDS_3(__VA_ARGS__))
#define FIELDS_3(member, ...) FIELD(member) __VA_OPT__(FIELDS_2(__VA_ARGS__))
#define FIELDS_2(member, ...) FIELD(member) __VA_OPT__(FIELD(__VA_ARGS__))

#define FIELD(member)                                                           \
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
