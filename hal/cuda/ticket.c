/* SPDX-License-Identifier: MIT */
#include <assert.h>
#include <endian.h>
#include <string.h>

#include "base/text.h"
#include "hal/cuda/ticket.h"

#define WIRE_VERSION 1

/* Little-endian. A fabric handle follows it in a ticket without a descriptor. Other bytes past the
 * end are ignored; a change that matters needs a new version. */
struct wire {
        uint8_t version;
        uint8_t reserved[7];
        uint64_t size;
        uint64_t granularity;
        char home[48];
        uint64_t segment;
};

static_assert(sizeof(struct wire) == 80 &&
                      sizeof(struct wire) + sizeof(struct cuda_fabric_handle) <= HAL_HANDLE_MAX,
              "wire format");

void cuda_ticket_encode(const struct cuda_ticket *ticket, struct hal_handle *ret) {
        struct wire wire = {
                .version = WIRE_VERSION,
                .size = htole64(ticket->size),
                .granularity = htole64(ticket->granularity),
                .segment = htole64(ticket->segment),
        };

        text_copy(wire.home, sizeof(wire.home), ticket->home);
        *ret = (struct hal_handle){ .fd = -1, .size = sizeof(wire) };
        memcpy(ret->bytes, &wire, sizeof(wire));
        if (ticket->is_fabric) {
                memcpy(ret->bytes + ret->size, &ticket->fabric, sizeof(ticket->fabric));
                ret->size += sizeof(ticket->fabric);
        }
}

int cuda_ticket_decode(const struct hal_handle *handle, struct cuda_ticket *ret,
                       struct error *error) {
        struct wire wire;

        if (handle->size < sizeof(wire) || handle->size > HAL_HANDLE_MAX)
                return fail(error, -EINVAL, "a CUDA handle has %zu bytes, and this one %u",
                            sizeof(wire), handle->size);
        memcpy(&wire, handle->bytes, sizeof(wire));
        if (wire.version > WIRE_VERSION)
                return fail(error, -EOPNOTSUPP,
                            "this CUDA handle (version %u) is from a newer shmd; update "
                            "libshmclient",
                            wire.version);

        ret->size = le64toh(wire.size);
        ret->granularity = le64toh(wire.granularity);
        ret->segment = le64toh(wire.segment);
        ret->is_fabric = handle->fd < 0 && handle->size >= sizeof(wire) + sizeof(ret->fabric);
        if (ret->is_fabric)
                memcpy(&ret->fabric, handle->bytes + sizeof(wire), sizeof(ret->fabric));
        if (wire.version == 0 || (handle->fd < 0 && !ret->is_fabric) ||
            !is_power_of_two(ret->granularity) || ret->size == 0 ||
            ret->size % ret->granularity != 0 || !memchr(wire.home, '\0', sizeof(wire.home)))
                return fail(error, -EINVAL, "this CUDA handle is malformed");
        text_copy(ret->home, sizeof(ret->home), wire.home);
        return 0;
}
