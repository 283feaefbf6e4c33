/* SPDX-License-Identifier: MIT */

/* The library closes a segment's descriptor once it is mapped, so this asks for another. */

#include <fcntl.h>

#include "client/buffer.h"
#include "client/mapping.h"
#include "client/shmctl/backing.h"

int backing_open(shmc_buffer *buffer) {
        CLEANUP(call_end) struct call call = {};
        struct error ignored;
        struct grant grant;
        int r;

        r = call_begin(&call, buffer->c, PACKET_MAP, &ignored);
        if (r < 0)
                return r;
        wire_put(call_out(&call), msg_reference, shmc_buffer_id(buffer), .writable = true);
        r = call_run(&call, &ignored);
        if (r < 0)
                return r;

        r = grant_read(&call, &grant, &ignored);
        if (r >= 0)
                r = fcntl(grant.record.handle.fd, F_DUPFD_CLOEXEC, 0);
        call_undo(&call, false);
        return r < 0 ? -EBADF : r;
}
