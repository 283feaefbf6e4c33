/* SPDX-License-Identifier: MIT */
#pragma once

/* What an Ascend hal_handle says. */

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

/* "vmm-v2", "vmm-v1" or "legacy". */
const char *ascend_route_name(enum ascend_route route);
/* The symbols that it takes, for ascend_require(). */
unsigned ascend_route_needs(enum ascend_route route);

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
