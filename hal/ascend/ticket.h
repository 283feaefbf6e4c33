/* SPDX-License-Identifier: MIT */

/* A ticket is the decoded contents of an Ascend hal_handle. */

#pragma once

#include "hal/ascend/abi.h"
#include "hal/hal.h"

/* In the order of preference. The values are part of the handle. */
enum ascend_route {
        ASCEND_ROUTE_VMM_V2 = 1,
        ASCEND_ROUTE_VMM_V1,
        ASCEND_ROUTE_LEGACY,
};

struct ascend_ticket {
        enum ascend_route route;
        bool fabric;         /* exported with ASCEND_HANDLE_FABRIC */
        bool has_logical_id; /* the driver's handle names the device by the keeper's logical id */
        uint64_t size;
        uint64_t serial; /* tells apart segments to which the driver gave the same handle in turn */
        union {
                struct ascend_shareable shareable; /* ASCEND_ROUTE_VMM_V2 */
                uint64_t token;                    /* ASCEND_ROUTE_VMM_V1 */
                char name[ASCEND_IPC_NAME_SIZE];   /* ASCEND_ROUTE_LEGACY */
        };
};

/* The symbols that @route takes, for ascend_require(). */
static inline unsigned ascend_route_needs(enum ascend_route route) {
        return route == ASCEND_ROUTE_VMM_V2   ? ASCEND_NEED_V2
               : route == ASCEND_ROUTE_VMM_V1 ? ASCEND_NEED_V1
                                              : ASCEND_NEED_LEGACY;
}

void ascend_ticket_encode(const struct ascend_ticket *ticket, struct hal_handle *ret);
/* -EINVAL if @handle is malformed, -EOPNOTSUPP if it is from a newer shmd. */
int ascend_ticket_decode(const struct hal_handle *handle, struct ascend_ticket *ret,
                         struct error *error);

/*
 * Before 950, a VMM handle holds the exporter's logical id, which the driver looks up in the
 * importer's mount namespace. An importer that numbers devices differently has to put in its own
 * id, or it would reach another device. The places are in the driver's source, not its headers.
 */
uint32_t ascend_ticket_get_logical_id(const struct ascend_ticket *ticket);
void ascend_ticket_set_logical_id(struct ascend_ticket *ticket, uint32_t logical);
