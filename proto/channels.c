/* SPDX-License-Identifier: MIT */

/* The checks of a request to open a channel, which the library and the daemon both make. */

#include <inttypes.h>

#include "base/text.h"
#include "proto/channels.h"

static int check_shape(uint64_t slot_size, uint64_t n_slots, struct error *error) {
        if (slot_size == 0 || n_slots == 0)
                return fail(error, -EINVAL, "a channel's sender must give its %s",
                            slot_size == 0 ? "slot_size" : "n_slots");
        if (n_slots > PROTO_SLOTS_MAX)
                return fail(error, -E2BIG, "a channel can have %d slots, not %" PRIu64,
                            PROTO_SLOTS_MAX, n_slots);
        if (slot_size > PROTO_SEGMENT_SIZE_MAX / n_slots)
                return fail(error, -E2BIG,
                            "a channel's slots can take %s together, not %" PRIu64 " times %s",
                            SIZE_TEXT(PROTO_SEGMENT_SIZE_MAX), n_slots, SIZE_TEXT(slot_size));
        return 0;
}

int proto_check_channel(const struct msg_channel_open *open, struct error *error) {
        int r = proto_check_flags(open->flags, PROTO_CHANNEL_FLAGS, "a channel", error)
                        ?: proto_check_set_text(open->name, "channel's name", error);

        if (r >= 0 && open->flags & PROTO_SHARED && open->flags != PROTO_SHARED)
                return fail(error, -EINVAL, "`SHMC_SHARED` excludes `SHMC_SEND` and `SHMC_LATEST`");
        if (r >= 0 && open->flags & PROTO_SEND)
                r = check_shape(open->slot_size, open->n_slots, error);
        return r;
}
