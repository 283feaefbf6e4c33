/* SPDX-License-Identifier: MIT */

/* A buffer's descriptor, for programs that know nothing of shmd. */

#include <fcntl.h>
#include <inttypes.h>

#include "client/lib/memory/buffer.h"

static int check_has_own_file(const shmc_buffer *b, struct error *error) {
        if (!(b->region.features & HAL_CPU_ADDRESSABLE))
                return fail(error, -EOPNOTSUPP,
                            "buffer %" PRIu64 " is on %s, and only host memory has a descriptor "
                            "that other programs can map: export a token instead",
                            b->region.id, b->strings);
        if (!(b->region.flags & PROTO_DEDICATED))
                return fail(error, -EINVAL,
                            "buffer %" PRIu64 " is not dedicated, so its descriptor could reach "
                            "other buffers: allocate it with `SHMC_DEDICATED`",
                            b->region.id);
        return 0;
}

static int take_descriptor(const shmc_buffer *b, const struct grant *grant, struct error *error) {
        int fd = grant->record.handle.fd, seals;

        if (grant->fd_was_lost)
                return library_fail_descriptor(-EMFILE, error);
        seals = grant->record.segment != 0 ? fcntl(fd, F_GET_SEALS) : -1;
        if (seals < 0 || !range_within(b->offset, b->region.size, grant->record.size))
                return library_fail_reply(error);
        if (!(seals & F_SEAL_SEAL))
                return fail(error, -EBUSY,
                            "buffer %" PRIu64 " is a draft's, and whoever had its descriptor could "
                            "seal it: call `shmc_set_commit()` first",
                            b->region.id);
        fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        return fd < 0 ? library_fail_descriptor(negative_errno(), error) : fd;
}

static int request_descriptor(const shmc_buffer *b, struct error *error) {
        CALL(call, b->c, PACKET_MAP);
        struct grant grant = {};
        int r = grant_request(&call, buffer_reference(b), &grant, error);

        if (r >= 0)
                r = take_descriptor(b, &grant, error);
        /* This process maps nothing, so the grant goes back in any case. */
        call_undo(&call, false);
        return r;
}

static int get_descriptor(shmc_buffer *b, uint64_t *ret_offset, struct error *error) {
        int r = buffer_check(b, error);

        if (r < 0)
                return r;
        if (!ret_offset)
                return library_fail_null("the place for the offset", error);
        r = check_has_own_file(b, error) ?: buffer_check_epoch(b, error);
        if (r >= 0)
                r = request_descriptor(b, error);
        if (r >= 0)
                *ret_offset = b->offset;
        return r;
}

int shmc_buffer_get_fd(shmc_buffer *b, uint64_t *ret_offset) {
        return LIBRARY_CALL(get_descriptor, b, ret_offset);
}
