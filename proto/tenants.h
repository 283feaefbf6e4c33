/* SPDX-License-Identifier: MIT */

/* The requests about tenants. The notation is that of messages.h. */

#pragma once

#include "proto/listings.h"

/* A tenant has one of these numbers wherever a user has a uid. */
#define PROTO_TENANT_UID_FIRST UINT32_C(0xfffe0000)
#define PROTO_TENANT_UID_LAST UINT32_C(0xfffeffff)

enum {
        PACKET_TENANT_CREATE = PACKET_TYPE(8, 0), /* msg_tenant_create -> msg_tenant */
        PACKET_TENANT_REMOVE = PACKET_TYPE(8, 1), /* msg_text */
        PACKET_LIST_TENANTS = PACKET_TYPE(8, 2),  /* msg_list -> msg_number, msg_tenant* */
        /* A msg_heap_create, and then a msg_heap_users, which older daemons would ignore. */
        PACKET_HEAP_CREATE_WITH = PACKET_TYPE(8, 3),
        /* msg_text, a device -> msg_number: its node's device number, with a socket on which to
         * send that node; or 0 once no proof is needed */
        PACKET_PROVE_CARD = PACKET_TYPE(8, 4),
};

/* The request needs PACKET_PROVE_CARD first. The error's first word is the device. */
#define PROTO_ERROR_UNPROVED (-ENOKEY)

/* clang-format off */
RECORD(msg_tenant_create,
       (const char *, name)
       (const char *, quotas)       /* as in Quota=; empty for the default */
       (uint64_t, keep_idle_usec)); /* 0 for ever */

RECORD(msg_tenant,
       (const char *, name, socket)
       (const char *, quotas) /* DEVICE=BYTES or DEVICE=PERCENT%, with spaces between */
       (uint32_t, uid)
       (bool, is_configured)
       (uint64_t, keep_idle_usec, n_clients)
       (uint64_t, reserved, used)); /* in its own heaps */

RECORD(msg_heap_users,
       (const char *, tenant)    /* who owns the heap in place of a uid, or empty */
       (const char *, readers)); /* uids, tenant:NAME and tenant:*, with spaces between */
/* clang-format on */
