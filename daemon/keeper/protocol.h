/* SPDX-License-Identifier: MIT */

/*
 * What the front end and the keeper say to each other.
 *
 * This is a stored format: a keeper outlives upgrades, so every later front end must speak each
 * version that was ever released. Records only grow at their end.
 *
 * A request starts with a keeper_request. The reply has the same type, and starts with its serial
 * as a msg_number, and a msg_result. Events are sent unasked and have neither.
 */

#pragma once

#include "hal/owner.h"
#include "proto/listings.h"

#define KEEPER_MAGIC 0x6b6d6873 /* "shmk" */
#define KEEPER_VERSION 1

enum {
        /* msg_versions (bare) -> msg_versions (bare), msg_result, and the saved state's descriptor
         * if there is one. The inventory follows: events up to KEEPER_READY. */
        KEEPER_HELLO = PACKET_HELLO,

        KEEPER_STORE_STATE = PACKET_TYPE(32, 0), /* the descriptor */
        /* msg_number, and the connection, the lifeline and perhaps a pidfd. The keeper reads the
         * client's pid from the first and keeps the others. Other descriptors are kept the same
         * way, in the lifeline's place. */
        KEEPER_ADD_CLIENT = PACKET_TYPE(32, 1),
        KEEPER_REMOVE_CLIENT = PACKET_TYPE(32, 2), /* msg_number */
        KEEPER_SWITCH = PACKET_TYPE(32, 3),        /* keeper_switch */

        KEEPER_CREATE = PACKET_TYPE(33, 0),  /* keeper_create -> keeper_handle (twice: see there) */
        KEEPER_SHARE = PACKET_TYPE(33, 1),   /* keeper_share -> keeper_handle */
        KEEPER_CLEAR = PACKET_TYPE(33, 2),   /* keeper_range */
        KEEPER_CHECK = PACKET_TYPE(33, 3),   /* msg_number -> keeper_damage */
        KEEPER_DESTROY = PACKET_TYPE(33, 4), /* msg_number -> keeper_damage, even on failure */
        KEEPER_QUERY = PACKET_TYPE(33, 5),   /* msg_text (a device) -> msg_number (free bytes) */
        KEEPER_SEAL = PACKET_TYPE(33, 6), /* msg_number*: makes segments read-only, in that order */
        KEEPER_COPY = PACKET_TYPE(33, 7), /* keeper_copy; new in version 0.2 */

        KEEPER_DEVICE = PACKET_TYPE(34, 0),   /* keeper_device */
        KEEPER_KIND = PACKET_TYPE(34, 1),     /* keeper_kind: all its devices have been announced */
        KEEPER_SEGMENTS = PACKET_TYPE(34, 2), /* keeper_segment* */
        KEEPER_CLIENT = PACKET_TYPE(34, 3),   /* msg_number, the lifeline and perhaps a pidfd */
        KEEPER_READY = PACKET_TYPE(34, 4),    /* keeper_ready */
};

#define KEEPER_IS_EVENT(type) (PACKET_FAMILY(type) == 34)

struct keeper_request {
        uint64_t serial;
        uint32_t uid; /* in whose turn it is carried out; new in version 0.2 */
};
DECLARE_RECORD(keeper_request);

/* clang-format off */
/* Everything in a segment but [offset, offset + size) holds a pattern made from the seed. */
RECORD(keeper_canary,
       (uint64_t, seed) /* 0 for no canary */
       (uint64_t, offset, size));

/* The reply has two handles, either of which may be absent: a writable one that serves any client,
 * and the one for other servers. */
struct keeper_create {
        uint64_t segment, size;
        const char *device;
        bool wants_handle, fabric;
        bool sealable; /* KEEPER_SEAL may follow */
        struct keeper_canary canary;

        /* The rest is new in version 0.2. */
        bool backed;    /* it gets all its memory before the reply, at the keeper's expense */
        uint32_t uid;   /* who caused it; backing goes by turns between users */
        uint64_t spare; /* what backing leaves of the keeper's memory limit */
};
DECLARE_RECORD(keeper_create);

RECORD(keeper_handle,
       (bool, present, has_fd)
       (struct hal_handle, handle));

RECORD(keeper_share,
       (uint64_t, segment, client)
       (bool, writable));

RECORD(keeper_range,
       (uint64_t, segment, offset, size));

/* The first bytes of a segment on a card, and of one on the host that is backed. */
RECORD(keeper_copy,
       (uint64_t, card, host, size)
       (bool, to_card));

RECORD(keeper_damage,
       (uint64_t, n_bytes)
       (uint64_t, first, last)); /* offsets in the segment */

/* The permissions of a device's node. */
RECORD(keeper_node,
       (bool, exists)
       (uint32_t, uid, gid, mode)
       (const char *, path));

struct keeper_device {
        const char *name;
        uint32_t state; /* PROTO_DEVICE_* */
        const char *problem;
        struct hal_device_info info; /* its granularity is 0 until the device has been open */
        struct keeper_node node;

        /* The rest is new in version 0.2. */
        uint32_t driver_pid; /* 0 while the card is closed */
        bool driver_is_old, is_disabled;
        uint64_t n_restarts;
        uint64_t lost_up_to; /* its segments with ids up to this have lost their memory */
        const char *loss;    /* why */
        uint64_t free;       /* as the driver last told */
        uint64_t node_number; /* as in st_rdev, unless DeviceNode= names the node; left out if 0 */
};
DECLARE_RECORD(keeper_device);

/* A card is used while both the configuration and the administrators have it on. */
RECORD(keeper_switch,
       (const char *, device)
       (bool, by_configuration, is_on));

GROWN_RECORD(keeper_ready,
             (uint64_t, n_restarts), /* of the front end */
             (uint64_t, n_keeper_restarts)
             (const char *, version) /* NULL from version 0.1 */
             (bool, is_old)); /* another program is installed, and could not take over */

struct keeper_kind {
        const char *name;
        struct msg_result result;
};
DECLARE_RECORD(keeper_kind);

RECORD(keeper_segment,
       (uint64_t, segment)
       (bool, busy)); /* an earlier front end's request may yet write to it */
/* clang-format on */
