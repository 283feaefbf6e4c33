/* SPDX-License-Identifier: MIT */

/* Checking that a buffer can be used, and finding its card. */

#include <inttypes.h>
#include <string.h>

#include "client/lib/memory/buffer.h"

int buffer_check(const shmc_buffer *b, struct error *error) {
        int r = b ? connection_check(b->c, error) : library_fail_null("the buffer", error);

        if (r >= 0 && b->region.is_vacant)
                return fail(error, -ESTALE,
                            "buffer %" PRIu64 " has no memory: its set is suspended, or was "
                            "committed without an entry in it",
                            b->region.id);
        return r;
}

int buffer_check_range(const shmc_buffer *b, uint64_t offset, uint64_t size, struct error *error) {
        if (!range_within(offset, size, b->region.size))
                return fail(error, -ERANGE,
                            "%" PRIu64 " bytes at offset %" PRIu64 " are not within buffer %" PRIu64
                            ", which has %" PRIu64,
                            size, offset, b->region.id, b->region.size);
        return 0;
}

int buffer_check_epoch(const shmc_buffer *b, struct error *error) {
        LOCKED(&b->c->lock);

        if (b->region.flags & PROTO_REMOTE || (b->epoch == b->c->epoch && !lifeline_is_dead(b->c)))
                return 0;
        return fail(error, -ESTALE,
                    "the buffer is gone, because shmd was stopped or lost its keeper: "
                    "release it and allocate again");
}

int buffer_check_mapped(const shmc_buffer *b, struct error *error) {
        if (b->mapping)
                return 0;
        return fail(error, -EINVAL,
                    "this reference to buffer %" PRIu64
                    " is not mapped: import the buffer without `SHMC_NO_MAP`",
                    b->region.id);
}

/* This process's number for a card, which @target gives as resolve_local() does. */
static int find_local_card(const struct hal_user *kind, const char *target, struct error *error) {
        char found[HAL_IDENTITY_MAX];

        for (int local = 0;; local++) {
                int r = kind->resolve_local((unsigned)local, found, error);

                if (r < 0 || strcmp(found, target) == 0)
                        return r < 0 ? r : local;
        }
}

int buffer_find_local_device(const shmc_buffer *b, struct error *error) {
        int r = b ? connection_check(b->c, error) : library_fail_null("the buffer", error);

        if (r >= 0)
                r = buffer_check_mapped(b, error);
        if (r < 0 || !b->mapping->device->resolve_local)
                return r;
        return find_local_card(b->mapping->device, b->mapping->target, error);
}

void buffer_suspend(shmc_buffer *b) {
        if (b->mapping && !b->region.is_vacant)
                mapping_suspend(b->c, b->mapping);
        b->region.is_vacant = true;
}
