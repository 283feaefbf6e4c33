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
