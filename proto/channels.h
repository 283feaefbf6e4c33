/* SPDX-License-Identifier: MIT */

/* The requests about channels. The notation is that of messages.h. */

#pragma once

#include "proto/messages.h"

#define PROTO_SLOTS_MAX 1024
#define PROTO_RECEIVERS_MAX 64
#define PROTO_META_MAX 256
/* The least for so many SHMC_LATEST receivers: two each, the newest frame, and the next. */
#define PROTO_SLOTS_FOR_LATEST(n) (2 * (n) + 2)

#define PROTO_CHANNEL_FLAGS (PROTO_SEND | PROTO_LATEST | PROTO_SHARED)

enum {
        /* msg_channel_open, for a new channel its buffers as msg_number* -> msg_end */
        PACKET_CHANNEL_OPEN = PACKET_TYPE(7, 0),
        /* msg_number (an end), for each of the buffers its msg_number* -> msg_grant, msg_buffer* */
        PACKET_CHANNEL_SLOTS = PACKET_TYPE(7, 1),
        PACKET_CHANNEL_FILE = PACKET_TYPE(7, 2), /* msg_channel_file -> its descriptor */
        /* msg_list -> msg_number, (msg_channel_row, n_ends msg_end_row)* */
        PACKET_LIST_CHANNELS = PACKET_TYPE(7, 3),
};

enum {
        PROTO_FILE_ROSTER,
        PROTO_FILE_FRAMES_BELL,
        PROTO_FILE_SENDER_AREA,
        PROTO_FILE_SLOTS_BELL,
        PROTO_FILE_OWN, /* a receiver's seat area, or the sender's mailbox */
        PROTO_N_FILES
};

enum {
        PROTO_SENDER_OPEN,
        PROTO_SENDER_CLOSED,
        PROTO_SENDER_DIED,
};

/* clang-format off */
RECORD(msg_channel_open,
       (const char *, heap, name)
       (uint64_t, flags, slot_size, n_slots));

RECORD(msg_end,
       (uint64_t, id) /* 0 if the sender has to allocate the buffers, and ask again with them */
       (uint64_t, slot_size)
       (uint64_t, stride) /* from one slot to the next, if they share a buffer */
       (uint32_t, n_slots)
       (uint32_t, n_buffers) /* 1, or in a guarded heap one for each slot */
       (uint64_t, number));  /* a sender's ordinal, or a receiver's member number */

RECORD(msg_channel_file,
       (uint64_t, end)
       (uint32_t, file)); /* PROTO_FILE_* */

RECORD(msg_channel_row,
       (uint64_t, id)
       (const char *, name, heap, device)
       (uint64_t, slot_size, n_slots)
       (uint64_t, size) /* of its segments */
       (uint64_t, n_sent, age_usec)
       (uint32_t, state) /* PROTO_SENDER_* */
       (uint32_t, n_ends));

RECORD(msg_end_row,
       (uint32_t, pid, uid)
       (const char *, name)
       (uint64_t, client, flags)
       (uint64_t, behind) /* frames that were sent since the last that it, or its pool, took */
       (uint64_t, held)); /* both 0 for the sender */
/* clang-format on */

/* Checks that both sides make. */
int proto_check_channel(const struct msg_channel_open *open, struct error *error);
