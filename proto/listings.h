/* SPDX-License-Identifier: MIT */

/* The requests that only look: what shmctl shows. The notation is that of messages.h. */

#pragma once

#include "proto/messages.h"

enum {
        PACKET_STATUS = PACKET_TYPE(4, 0), /* -> msg_status */
        /* msg_list -> msg_number (the next cursor, 0 at the end), and then: */
        PACKET_LIST_DEVICES = PACKET_TYPE(4, 1),  /* msg_device* */
        PACKET_LIST_HEAPS = PACKET_TYPE(4, 2),    /* msg_heap* */
        PACKET_LIST_BUFFERS = PACKET_TYPE(4, 3),  /* (msg_buffer_row, n_listed msg_holder)* */
        PACKET_LIST_CLIENTS = PACKET_TYPE(4, 4),  /* msg_client* */
        PACKET_LIST_SETS = PACKET_TYPE(4, 5),     /* (msg_set_row, n_listed msg_holder)* */
        PACKET_LIST_SEGMENTS = PACKET_TYPE(4, 6), /* (msg_segment_row, n_listed msg_holder)* */
        /* All of a row's holders. Its id follows the msg_list, as a msg_number. */
        PACKET_LIST_HOLDERS = PACKET_TYPE(4, 7),   /* msg_holder* */
        PACKET_LIST_RESIDENTS = PACKET_TYPE(4, 8), /* msg_resident* */
};

/* clang-format off */
GROWN_RECORD(msg_status,
       (const char *, version, default_device)
       (uint32_t, pid, keeper_pid)
       (uint64_t, uptime_usec) /* of this front end */
       (uint64_t, state_size) /* bytes of saved state */
       (uint64_t, n_clients, n_heaps, n_buffers, reserved, used) /* that the caller may see */
       (bool, is_administrator) /* the caller is */
       (uint32_t, caller_pid) /* in the daemon's namespace, like every pid here */
       (uint64_t, n_restarts) /* of the front end */
       (uint64_t[PROTO_N_REFUSALS], n_refusals), /* of all requests; 0 except to administrators */
       (uint64_t, n_keeper_restarts)
       (const char *, keeper_version)
       (const char *, keeper_problem)); /* why it is not the installed one, or "" */

RECORD(msg_list,
       (uint64_t, cursor)     /* 0 at first */
       (const char *, heap)); /* only this heap's rows; ignored for devices and clients */

enum {
        PROTO_DEVICE_OPENING,
        PROTO_DEVICE_READY,
        PROTO_DEVICE_FAILED,
        PROTO_DEVICE_DRAINING,
        PROTO_DEVICE_OFF,
        PROTO_N_DEVICE_STATES
};

GROWN_RECORD(msg_device,
       (const char *, name, model, driver, route)
       (const char *, problem) /* why it is not ready */
       (uint32_t, state)       /* PROTO_DEVICE_* */
       (uint64_t, features)    /* HAL_* */
       (uint64_t, total, free) /* the whole device's, as the driver last told */
       (uint64_t, capacity, reserved, granularity)
       (uint64_t, dying)          /* no longer reserved, and not given back yet */
       (const char *, identity),  /* such as a UUID, or "" */
       (uint32_t, driver_pid)     /* 0 while shmd does not have the card open */
       (bool, driver_is_old)      /* that process is from before an upgrade */
       (uint64_t, n_restarts)     /* times that it has died */
       (uint64_t, set_aside));    /* by MinSize=, and not in use */

#define PROTO_HOLDERS_LISTED_MAX 64

RECORD(msg_buffer_row,
       (uint64_t, id, segment, offset, size, flags)
       (uint32_t, allocator_pid)
       (const char *, device, heap, label)
       (uint32_t, n_tokens, n_holding_tokens) /* all valid ones; those that keep it alive */
       (uint32_t, n_holders, n_listed)        /* connections; how many of them follow */
       (const char *, set)                    /* the set whose version keeps it alive, or "" */
       (uint64_t, version)                    /* that version's id, or 0 */
       (uint64_t, footprint)                  /* how much of its segment it keeps from others */
       (uint64_t, age_usec));

RECORD(msg_holder,
       (uint32_t, pid, uid)
       (const char *, name)
       (uint32_t, n_writable, n_read_only)
       (uint64_t, client)); /* its id */

RECORD(msg_client,
       (uint64_t, id)
       (uint32_t, pid, uid)
       (const char *, name)
       (uint64_t, n_buffers, n_bytes) /* distinct buffers held, and their sizes' sum */
       (bool, connected)              /* false while it has not come back after a restart */
       (uint64_t, age_usec));

enum {
        PROTO_VERSION_DRAFT,
        PROTO_VERSION_NEWEST,
        PROTO_VERSION_OLD, /* replaced or unlinked, and still open */
};

enum {
        PROTO_SET_IN_PLACE,
        PROTO_SET_PARKING,
        PROTO_SET_PARKED,
        PROTO_SET_RETURNING, /* it is still parked */
};

/* One version of a set. A holder's counts are of its openings. */
GROWN_RECORD(msg_set_row,
       (const char *, name, heap, device, fingerprint)
       (uint64_t, version) /* 0 for a draft, as are the next three */
       (uint64_t, size)    /* the sum of its buffers' */
       (uint64_t, n_buffers, n_entries)
       (uint32_t, state) /* PROTO_VERSION_* */
       (bool, writable)
       (uint32_t, n_holders, n_listed)
       (uint64_t, id),
       (uint32_t, place)         /* PROTO_SET_* */
       (const char *, refusal)); /* why it could not be parked the last time, or "" */

enum {
        PROTO_RESIDENT_WAITING,
        PROTO_RESIDENT_LOADING,
        PROTO_RESIDENT_LOADED,
        PROTO_RESIDENT_FAILED,
        PROTO_RESIDENT_UNLINKED,
        PROTO_N_RESIDENT_STATES
};

/* A set that shmd.conf names. */
RECORD(msg_resident,
       (const char *, name, heap, path)
       (const char *, reason) /* why it waits or has failed */
       (uint32_t, state)      /* PROTO_RESIDENT_* */
       (uint64_t, version));  /* its newest, or 0 */

enum {
        PROTO_SEGMENT_CREATING,
        PROTO_SEGMENT_USED,   /* it has buffers, if only ones that are being prepared */
        PROTO_SEGMENT_CACHED, /* it has none, but mappings pin it */
        PROTO_SEGMENT_IDLE,   /* it has none, and is kept for a moment */
        PROTO_SEGMENT_DYING,
        PROTO_N_SEGMENT_STATES
};

/* Only a cached one has holders: those who map it. Their counts are 1 for each kind of access. */
RECORD(msg_segment_row,
       (uint64_t, id, size, flags, n_buffers)
       (const char *, device, heap)
       (uint32_t, state)    /* PROTO_SEGMENT_* */
       (bool, retired)      /* it takes no more buffers, though it is packed */
       (bool, heap_removed) /* so another may have its name by now */
       (uint32_t, n_holders, n_listed));
/* clang-format on */

static inline bool set_row_is_parked(const struct msg_set_row *row) {
        return row->place == PROTO_SET_PARKED || row->place == PROTO_SET_RETURNING;
}
