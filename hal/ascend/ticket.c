/* SPDX-License-Identifier: MIT */

/* The bytes of an Ascend hal_handle. */

#include <endian.h>
#include <string.h>

#include "hal/ascend/ticket.h"

#define WIRE_VERSION 1

enum {
        WIRE_FABRIC = 1 << 0,
        WIRE_HAS_LOGICAL_ID = 1 << 1,
};

/* Little-endian. Bytes past the end are ignored; a change that matters needs a new version. */
struct wire {
        uint8_t version;
        uint8_t route;
        uint8_t flags;
        uint8_t reserved[5];
        uint64_t size;
        uint64_t serial;
        uint8_t driver_handle[sizeof(struct ascend_shareable)];
};

static_assert(sizeof(struct wire) == 152 && sizeof(struct wire) <= HAL_HANDLE_MAX, "wire format");

#define SHAREABLE_LOGICAL_ID_OFFSET 8
#define TOKEN_LOGICAL_ID_SHIFT 32
#define TOKEN_LOGICAL_ID_MASK (UINT64_C(0xff) << TOKEN_LOGICAL_ID_SHIFT)

void ascend_ticket_encode(const struct ascend_ticket *ticket, struct hal_handle *ret) {
        struct wire wire = {
                .version = WIRE_VERSION,
                .route = ticket->route,
                .flags = (ticket->fabric ? WIRE_FABRIC : 0) |
                         (ticket->has_logical_id ? WIRE_HAS_LOGICAL_ID : 0),
                .size = htole64(ticket->size),
                .serial = htole64(ticket->serial),
        };

        /* The driver's part stays in its byte order: all of its hosts are little-endian. */
        memcpy(wire.driver_handle, &ticket->shareable, sizeof(wire.driver_handle));
        *ret = (struct hal_handle){ .fd = -1, .size = sizeof(wire) };
        memcpy(ret->bytes, &wire, sizeof(wire));
}

static bool ticket_is_valid(const struct ascend_ticket *ticket) {
        if (ticket->size == 0 || ticket->size % ASCEND_HUGE_PAGE != 0)
                return false;
        if (ticket->fabric && ticket->route != ASCEND_ROUTE_VMM_V2)
                return false;
        return ticket->route != ASCEND_ROUTE_LEGACY ||
               (!ticket->has_logical_id && ticket->name[0] &&
                memchr(ticket->name, '\0', sizeof(ticket->name)));
}

int ascend_ticket_decode(const struct hal_handle *handle, struct ascend_ticket *ret,
                         struct error *error) {
        struct ascend_ticket ticket;
        struct wire wire;

        if (handle->size < sizeof(wire) || handle->size > HAL_HANDLE_MAX)
                return fail(error, -EINVAL, "an Ascend handle has %zu bytes, and this one %u",
                            sizeof(wire), handle->size);
        memcpy(&wire, handle->bytes, sizeof(wire));

        if (wire.version > WIRE_VERSION || wire.route > ASCEND_ROUTE_LEGACY ||
            (wire.flags & ~(WIRE_FABRIC | WIRE_HAS_LOGICAL_ID)))
                return fail(error, -EOPNOTSUPP,
                            "this Ascend handle (version %u, route %u, flags %#x) is from a newer "
                            "shmd; update libshmclient",
                            wire.version, wire.route, wire.flags);

        ticket = (struct ascend_ticket){
                .route = wire.route,
                .fabric = wire.flags & WIRE_FABRIC,
                .has_logical_id = wire.flags & WIRE_HAS_LOGICAL_ID,
                .size = le64toh(wire.size),
                .serial = le64toh(wire.serial),
        };
        memcpy(&ticket.shareable, wire.driver_handle, sizeof(wire.driver_handle));
        if (wire.version == 0 || wire.route == 0 || !ticket_is_valid(&ticket))
                return fail(error, -EINVAL, "this Ascend handle is malformed");

        *ret = ticket;
        return 0;
}

uint32_t ascend_ticket_get_logical_id(const struct ascend_ticket *ticket) {
        uint32_t logical;

        if (ticket->route == ASCEND_ROUTE_VMM_V1)
                return (ticket->token & TOKEN_LOGICAL_ID_MASK) >> TOKEN_LOGICAL_ID_SHIFT;
        memcpy(&logical, ticket->shareable.bytes + SHAREABLE_LOGICAL_ID_OFFSET, sizeof(logical));
        return logical;
}

void ascend_ticket_set_logical_id(struct ascend_ticket *ticket, uint32_t logical) {
        if (ticket->route == ASCEND_ROUTE_VMM_V1)
                ticket->token = (ticket->token & ~TOKEN_LOGICAL_ID_MASK) |
                                (uint64_t)logical << TOKEN_LOGICAL_ID_SHIFT;
        else
                memcpy(ticket->shareable.bytes + SHAREABLE_LOGICAL_ID_OFFSET, &logical,
                       sizeof(logical));
}
